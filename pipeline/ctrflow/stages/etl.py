"""Fit the transform on the training rows, encode every split, and check the data."""

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.config import Config
from ctrflow.daily.data_check import check_data
from ctrflow.daily.warm_start import holds_transform
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError
from ctrflow.etl.job import Extension
from ctrflow.etl.profile import PROFILE
from ctrflow.readers.layout import Inputs
from ctrflow.runs import fingerprints
from ctrflow.runs.checks import leak_checks
from ctrflow.runs.run import Run


def etl(run: Run) -> Manifest:
    def make(work: UPath) -> StepResult:
        from ctrflow.dataset.nvidia_writers import WRITERS

        dataset = _encode(run.config, run.plan.inputs, work, _extension(run))
        dataset.save(work)
        for layout in run.config.etl.also_write:
            WRITERS[layout](dataset, work, run.folder / "etl")
        if "valid" not in dataset.splits:
            progress.warn("no row was held out, so no model can be trained. Add rows.")
        rows = ", ".join(f"{split.rows:,} {name}" for name, split in dataset.splits.items())
        summary = f"{rows} rows; {sum(dataset.features.tables.values()):,} table rows"
        return StepResult(_digests(run.config, dataset), {"summary": summary})

    def record(manifest: Manifest) -> None:
        folder = run.folder / "etl"
        for origin, digest in Dataset.load(folder).digests.items():
            files = [file.source.path for file in run.plan.inputs[origin]] or ["synthetic"]
            run.tracked.log_dataset(f"{run.config.name}-{origin}", digest, files, origin)
            run.tracked.set_tag(f"ctrflow.data_digest.{origin}", digest)
        profile = PROFILE.read(folder / "profile.json")
        totals = {
            name: {"rows": split["rows"], "label_rate": split["label_rate"]}
            for name, split in profile["splits"].items()
        }
        run.tracked.log_metrics({"data": {**totals, "bad_rows": profile["bad_rows"]}}, "/")
        run.tracked.log_metrics({"etl_seconds": manifest.seconds})
        run.tracked.log_file(folder / "model_size.json")
        run.tracked.log_file(folder / "profile.json")

    fingerprint = fingerprints.of_etl(run.config, run.plan.inputs, run.plan.days)
    manifest = run.step("etl", fingerprint, make, record)
    if not run.is_catching_up:
        check_data(run)
        for leak in (check for check in leak_checks(run) if not check.passed):
            progress.warn(f"{leak.detail} Until then, no model is promoted.")
    return manifest


def _extension(run: Run) -> Extension | None:
    if (parent := run.plan.parent) is None:
        return None
    if not holds_transform(folder := storage.locate(parent.folder), parent.features.transform):
        raise UserError(
            f"This run goes on from version {parent.version}, whose transform is no longer in "
            f"{folder}. Run it in a new folder, or with --set daily.rebuild=true."
        )
    return Extension(folder / "etl", parent.may_grow)


def _encode(config: Config, inputs: Inputs, work: UPath, parent: Extension | None) -> Dataset:
    from ctrflow.etl.passes import run_etl
    from ctrflow.etl.pre_encoded.split_binary import adopt_split_binary
    from ctrflow.etl.pre_encoded.synthetic_batches import adopt_synthetic

    if config.data.drawn_table_rows:
        return adopt_synthetic(config, work)
    if inputs["train"][0].layout.format == "split_binary":
        return adopt_split_binary(config, inputs, work)
    return run_etl(config, inputs, work, parent)


def _digests(config: Config, dataset: Dataset) -> dict[str, str]:
    """Of the content, so that a file that was only touched or converted retrains nothing."""
    choice_of_rows = config.data.model_dump(include={"split", "downsample"})
    content = [dataset.digests.get(origin) for origin in ("train", "valid")]
    shares = config.data.held_out_shares
    return {
        "training": storage.fingerprint(
            dataset.features.model_dump(), content, config.seed, choice_of_rows, shares
        ),
        "test": dataset.digests.get("test", ""),
    }
