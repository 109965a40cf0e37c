"""Write the selected model as a Triton ensemble, and prove that it gives evaluation's scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.damage import reading
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.config import DataConfig
from ctrflow.config.export import ExportConfig
from ctrflow.config.labelled import labelling_of
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import in_order
from ctrflow.errors import UserError
from ctrflow.etl.past.state import NEWEST, State
from ctrflow.etl.profile import PROFILE
from ctrflow.evaluation.rounding import rounding_costs
from ctrflow.readers.batch_stream import BLOCK_ROWS
from ctrflow.readers.layout import ReadSpec, column_types
from ctrflow.resources import usable_cores
from ctrflow.runs import fingerprints
from ctrflow.runs.measuring import Measuring
from ctrflow.runs.run import Run
from ctrflow.serving.repository import REPOSITORY, Export, ExportInfo
from ctrflow.tracking.pyfunc import upload
from ctrflow.transform.spec import TransformSpec

_CHECKED_ROWS = 10_000


def export(run: Run) -> Manifest:
    selected = run.selected()
    name = selected.facts["model"]

    def make(work: UPath) -> StepResult:
        from ctrflow.serving.export_check import check_export
        from ctrflow.serving.exporting import complete_export, narrow_tables, write_export
        from ctrflow.serving.typical_values import write_typical_values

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
            checked = check_export(
                written, info, saved, raw, encoded, scores, run.config.etl.engine
            )
            difference = checked.largest_difference
            facts: storage.Json = {
                "summary": f"{len(raw):,} raw rows score within {difference:.0e} of evaluation",
                "largest_difference": difference,
            }
            if info.options.tables != "fp32":
                before = _size(written)
                narrow_tables(written, saved, info.options)
                facts |= _measure_rounding(Measuring.of(run, name, saved), written, before, work)
                facts["summary"] += f"; {facts['rounding']}"
            info = info.model_copy(update={"tolerance": checked.tolerance})
            write_typical_values(written, info.inputs, held_out.raw([*info.inputs]), valid.rows)
            complete_export(written, info, checked.sample)
        return StepResult(facts=facts)

    def record(manifest: Manifest) -> None:
        repository = run.folder / "export" / REPOSITORY
        upload(run.tracked, repository, run.config.name, manifest.fingerprint)
        if "tables" in manifest.facts:
            run.tracked.log_metrics({"tables": manifest.facts["tables"]})

    return run.step(
        "export", fingerprints.of_export(run.config, selected, run.encoded()), make, record
    )


def _measure_rounding(
    measuring: Measuring, written: Export, before: int, work: UPath
) -> storage.Json:
    """The gate then judges these scores and metrics, and not evaluation's."""
    from ctrflow.serving.session import Session

    run, session = measuring.run, Session(written.onnx, usable_cores())
    options, tasks = run.config.export, len(measuring.spec.tasks)
    served, _ = measuring.split(
        "valid", lambda batch: session.score(batch.inputs)[:, :tasks], work, "export"
    )
    costs = rounding_costs(run.evaluated(measuring.name).facts["metrics"]["valid"], served)
    for cost in costs:
        for limit in cost.broken_limits(options):
            wider = "fp16" if options.tables == "int8" else "fp32"
            raise UserError(
                f"With export.tables: {options.tables}, the validation rows change by {cost}, and "
                f"{limit}. Use {wider}, or raise that limit."
            )
    share = _size(written) / before
    tables = {"size_share": share} | {k: v for k, v in asdict(costs[0]).items() if k != "task"}
    storage.write_json(work / "metrics.json", {"valid": served, "tables": tables})
    changes = "; ".join(map(str, costs))
    rounding = f"with {options.tables} tables the model has {share:.0%} of its size: {changes}"
    return {"metrics": {"valid": served}, "tables": tables, "rounding": rounding}


def _size(written: Export) -> int:
    files = written.folder("_model").rglob("*")
    return sum(path.stat().st_size for path in files if path.is_file())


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
    optional = column_types(data, data.joined if takes_joined else [])
    transform, context = TransformSpec.load(saved.transform_folder), []
    if rank := options.rank:
        context = [*rank.context, *(n for n in transform.joined_by(rank.context) if n in optional)]
    return ExportInfo(
        model=saved.spec,
        model_digest=saved.digest,
        inputs=column_types(data, data.inputs),
        optional_inputs=optional,
        context=context,
        cores=options.cores or usable_cores(),
        options=options,
        position_effects=against_reference(saved.spec.signature, saved.dense_weights()),
        file_options=data.file_options(),
        labelling=labelling_of(data),
        joined_by_day=data.joined_by_day,
        training_only_columns=[
            name for name in ReadSpec.for_training(data).names if name not in data.inputs
        ],
        unknown_rates={name: column.get("unknown_rate", 0) for name, column in columns.items()},
        missing_rates={name: column["missing_rate"] for name, column in columns.items()},
    )
