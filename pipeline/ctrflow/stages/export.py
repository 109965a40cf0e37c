"""Write the selected model as a Triton ensemble, and prove that it gives evaluation's scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.damage import reading
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.config import DataConfig
from ctrflow.config.export import ExportConfig
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import in_order
from ctrflow.etl.past.state import NEWEST, State
from ctrflow.etl.profile import PROFILE
from ctrflow.readers.batch_stream import BLOCK_ROWS
from ctrflow.readers.layout import ReadSpec, column_types
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.serving.repository import REPOSITORY, Export, ExportInfo
from ctrflow.tracking.pyfunc import upload

_CHECKED_ROWS = 10_000


def export(run: Run) -> Manifest:
    selected = run.selected()
    name = selected.facts["model"]

    def make(work: UPath) -> StepResult:
        from ctrflow.serving.export_check import check_export
        from ctrflow.serving.exporting import write_export

        held_out = run.held_out(name, "valid")
        dataset = Dataset.load(run.folder / "etl")
        evaluated, raw = next(held_out.tasks_beside(dataset.features.tasks, held_out.raw()))
        raw, scores = (
            raw[:_CHECKED_ROWS],
            {n: own.scores[:_CHECKED_ROWS] for n, own in evaluated.items()},
        )
        valid = dataset.open(run.folder / "etl", "valid")
        encoded = next(iter(in_order(valid, BLOCK_ROWS))).take(slice(len(raw)))
        with run.model(name) as model_folder, storage.local_draft(work / REPOSITORY) as repository:
            saved, written = StoredModel(model_folder), Export(repository, run.config.name)
            info = _info(saved, run.config.data, run.config.export, run.folder / "etl")
            with _snapshot(run) as snapshot:
                write_export(written, saved, info, snapshot)
            engine = run.config.etl.engine
            difference = check_export(written, info, saved, raw, encoded, scores, engine)
        summary = f"{len(raw):,} raw rows score within {difference:.0e} of evaluation"
        return StepResult(facts={"summary": summary, "largest_difference": difference})

    def record(manifest: Manifest) -> None:
        repository = run.folder / "export" / REPOSITORY
        upload(run.tracked, repository, run.config.name, manifest.fingerprint)

    return run.step(
        "export", fingerprints.of_export(run.config, selected, run.encoded()), make, record
    )


@contextmanager
def _snapshot(run: Run) -> Iterator[Path | None]:
    if not run.config.data.past:
        yield None
        return
    with reading(run.folder / "etl" / NEWEST) as folder:
        yield State.open(folder).folder


def _info(saved: StoredModel, data: DataConfig, options: ExportConfig, etl: UPath) -> ExportInfo:
    from ctrflow.models.position_bias import against_reference

    columns = PROFILE.read(etl / "profile.json")["splits"]["valid"]["columns"]
    # Not for all, since a client of release 1 may send every input that the model lists.
    takes_joined = bool(data.past) if options.joined_inputs is None else options.joined_inputs
    return ExportInfo(
        model=saved.spec,
        model_digest=saved.digest,
        inputs=column_types(data, data.inputs),
        optional_inputs=column_types(data, data.joined if takes_joined else []),
        options=options,
        position_effects=against_reference(saved.spec.signature, saved.dense_weights()),
        file_options=data.file_options(),
        training_only_columns=[
            name for name in ReadSpec.for_training(data).names if name not in data.inputs
        ],
        unknown_rates={name: column.get("unknown_rate", 0) for name, column in columns.items()},
        missing_rates={name: column["missing_rate"] for name, column in columns.items()},
    )
