"""Register the export in MLflow, and make it the champion."""

from upath import UPath

from ctrflow import storage
from ctrflow.runs.folder import Manifest, Outcome
from ctrflow.serving.repository import REPOSITORY
from ctrflow.stages.run import Run
from ctrflow.tracking import registry


def promote(run: Run) -> Manifest:
    exported, name = run.exported(), run.config.name
    valid = run.evaluated(run.selected().facts["model"]).facts["metrics"]["valid"]

    def make(work: UPath) -> Outcome:
        version = None
        if "note" in valid:
            summary = f"not promoted. {valid['note']} Hold out more rows, or check data.label."
        else:
            repository = run.folder / "export" / REPOSITORY
            path = registry.upload(run.tracked, repository, exported.fingerprint)
            version = registry.register(run.tracked, name, path, exported.fingerprint)
            registry.set_alias(run.tracked.store, name, registry.CHAMPION, version)
            summary = f"version {version} is models:/{name}@{registry.CHAMPION}"
        decision = {"name": name, "version": version, "summary": summary}
        storage.write_json(work / "promotion.json", decision)
        return Outcome(facts=decision)

    def record(manifest: Manifest) -> None:
        run.tracked.log_file(run.folder / "promote/promotion.json")

    fingerprint = storage.fingerprint(exported.fingerprint, run.tracked.id)
    manifest = run.step("promote", fingerprint, make, record)
    if run.tracked.status != "FINISHED":  # a rerun with nothing to do keeps the end time
        run.tracked.set_status("FINISHED")
    return manifest
