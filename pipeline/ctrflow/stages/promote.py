"""Register the export in MLflow, and give it an alias if it passes the gate."""

from functools import partial

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.release import promotion, version_notes
from ctrflow.release.aliases import Releases, now
from ctrflow.release.gate import run_gate
from ctrflow.runs import mlflow_pages, reports
from ctrflow.runs.run import Run
from ctrflow.serving.repository import REPOSITORY
from ctrflow.tracking.pyfunc import upload
from ctrflow.tracking.registry import Registry

_BRIEF = ("name", "version", "outcome", "summary", "reasons", "champion")
_PUBLISHING_KEYS = {"repository", "triton", "load_timeout_seconds"}


def promote(run: Run) -> Manifest:
    exported, registry = run.exported(), Registry(run.tracked.store, run.config.registered_model)
    releases = Releases(run.config.name, registry, run.config.promotion)
    model = run.selected().facts["model"]

    def make(work: UPath) -> StepResult:
        repository = run.folder / "export" / REPOSITORY
        path = upload(run.tracked, repository, run.config.name, exported.fingerprint)
        with releases.lock():
            number = registry.register(run.tracked, path, exported.fingerprint).number
            weights = run.trained(model).digests["model"]
            registry.tag(number, out=run.folder.root, model=model, weights=weights)
            if run.plan.days:
                registry.tag(number, day=run.plan.days.newest)
        gate = partial(run_gate, run, model, registry)
        while not (decision := promotion.decide(run, releases, model, number, gate)):
            progress.say("promote: the champion has changed meanwhile, so the gate runs again")
        storage.write_json(work / "promotion.json", decision)
        return StepResult(facts={key: decision[key] for key in _BRIEF})

    def record(manifest: Manifest) -> None:
        run.tracked.log_file(run.folder / "promote/promotion.json")
        decision = storage.read_json(run.folder / "promote/promotion.json")
        outcome, date = decision["outcome"], decision.get("date") or now()[:10]
        run.tracked.set_tag("ctrflow.outcome", outcome)
        verdict = version_notes.timeless(outcome, date, decision["summary"])
        run.tracked.set_tag("ctrflow.verdict", f"version {decision['version']}: {verdict}")
        run.tracked.log_parameters({"promotion": rules})
        with releases.lock():  # so that backfills make one chart
            mlflow_pages.show_verdict(run, registry, decision, date)
        reports.revise(run, gated=True)
        reports.log(run)

    rules = run.config.promotion.model_dump(exclude=_PUBLISHING_KEYS)
    fingerprint = storage.fingerprint(exported.fingerprint, run.tracked.id, rules)
    still_holds = partial(promotion.still_holds, registry)
    manifest = run.step("promote", fingerprint, make, record, still_holds=still_holds)
    reports.revise(run, gated=True)
    with releases.lock():
        releases.reconcile()
    if run.tracked.status != "FINISHED":  # a rerun with nothing to do keeps the end time
        run.tracked.set_status("FINISHED")
    version_notes.update_older(registry, manifest.facts["version"])
    return promotion.as_of_now(manifest, registry.alias_state())
