"""Fit the transform on the training rows, encode every split, and check the data."""

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.daily.carried_past import carry_of
from ctrflow.daily.data_check import check_data
from ctrflow.daily.days import first_training_day
from ctrflow.daily.warm_start import parent_transform
from ctrflow.dataset.encoded import Dataset
from ctrflow.etl.cache import Cache, remove_cache
from ctrflow.etl.profile import PROFILE
from ctrflow.runs import fingerprints
from ctrflow.runs.checks import leak_checks
from ctrflow.runs.run import Run
from ctrflow.tracking.datasets import ALL_FILES


def etl(run: Run) -> Manifest:
    def make(work: UPath) -> StepResult:
        from ctrflow.dataset.nvidia_writers import WRITERS
        from ctrflow.etl.encode_inputs import content_digests, encode_inputs

        parent = parent_transform(run.plan.parent) if run.plan.parent else None
        carry = carry_of(run.config, run.plan.days)
        dataset = encode_inputs(run.config, run.plan.inputs, work, parent, carry, _cache(run))
        dataset.save(work)
        for layout in run.config.etl.also_write:
            WRITERS[layout](dataset, work, run.folder / "etl")
        if "valid" not in dataset.splits:
            progress.warn("no row was held out, so no model can be trained. Add rows.")
        rows = ", ".join(f"{split.rows:,} {name}" for name, split in dataset.splits.items())
        summary = f"{rows} rows; {sum(dataset.features.tables.values()):,} table rows"
        digests = content_digests(dataset, run.config.data, run.config.seed, work)
        return StepResult(digests, {"summary": summary})

    def record(manifest: Manifest) -> None:
        folder = run.folder / "etl"
        _record_inputs(run, Dataset.load(folder).digests)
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


def _record_inputs(run: Run, digests: dict[str, str]) -> None:
    """Only logs have a digest of their rows. That of a side table is of its files' versions."""
    inputs = run.plan.inputs
    for origin, files in inputs.items():
        versions = [(file.source.path, file.source.size, file.source.version) for file in files]
        if origin in digests or files:
            digest = digests.get(origin) or storage.fingerprint(versions)[:16]
            run.tracked.log_dataset(f"{run.config.name}-{origin}", digest, files, origin)
        if origin in digests:
            run.tracked.set_tag(f"ctrflow.data_digest.{origin}", digests[origin])
    paths = {origin: [file.source.path for file in files] for origin, files in inputs.items()}
    run.tracked.log_json(paths, ALL_FILES)


def _cache(run: Run) -> Cache | None:
    config, days = run.config, run.plan.days
    first_day = first_training_day(config.data, config.daily) if days else None
    cache = Cache.of(run.folder.root, config.name, first_day)
    if config.etl.cache:
        return cache
    if cache:
        cache.finish([])  # or earlier runs' days would stay for good
    remove_cache(run.folder.root)
    return None
