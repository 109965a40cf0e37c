"""Register the export in MLflow, and make it the champion."""

from upath import UPath

from ctrflow import storage
from ctrflow.runs.folder import Manifest, Outcome
from ctrflow.stages.export import export
from ctrflow.stages.run import Run
from ctrflow.tracking import registry


def promote(run: Run) -> Manifest:
    exported, name = run.exported(), run.config.name
    valid = run.evaluated(run.selected().facts["model"]).facts["metrics"]["valid"]
    if run.tracked.tag("ctrflow.recorded.export") != exported.fingerprint:
        export(run)  # it is current, but its files are not in this MLflow run yet

    def make(work: UPath) -> Outcome:
        version = None
        if "note" in valid:
            summary = f"not promoted. {valid['note']} Hold out more rows."
        else:
            version = registry.register(run.tracked, name, exported.fingerprint)
            registry.set_alias(run.tracked.store, name, registry.CHAMPION, version)
            summary = f"version {version} is models:/{name}@{registry.CHAMPION}"
        decision = {"name": name, "version": version, "summary": summary}
        storage.write_json(work / "promotion.json", decision)
        return Outcome(facts=decision)

    def record(manifest: Manifest) -> None:
        run.tracked.log_file(run.folder / "promote/promotion.json")

    fingerprint = storage.fingerprint(exported.fingerprint, run.tracked.id)
    manifest = run.step("promote", fingerprint, make, record)
    run.tracked.finish()
    return manifest
