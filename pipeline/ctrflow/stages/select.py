"""Pick the model that did best on the validation rows. Test rows play no part."""

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import IMPORTANCE, Manifest, StepResult
from ctrflow.errors import listed
from ctrflow.evaluation.outcomes import deciding
from ctrflow.runs import fingerprints, reports
from ctrflow.runs.run import Run


def select(run: Run) -> Manifest:
    evaluated = run.all_evaluated()
    if not run.is_catching_up and (left := [n for n in run.config.models if n not in evaluated]):
        progress.warn(f"select leaves out {listed(left)}, whose evaluation is missing or stale.")

    def make(work: UPath) -> StepResult:
        valid = {name: manifest.facts["metrics"]["valid"] for name, manifest in evaluated.items()}
        best = max(
            valid, key=lambda name: run.config.data.label.spec.rank_key(deciding(valid[name]))
        )
        brief = {n: {k: v for k, v in own.items() if k != "slices"} for n, own in valid.items()}
        storage.write_json(work / "selection.json", {"model": best, "candidates": brief})
        reports.revise(run, selected=best)
        summary = f"{best}, of {len(valid)} candidate(s)"
        return StepResult(run.trained(best).digests, {"summary": summary, "model": best})

    def record(manifest: Manifest) -> None:
        best = manifest.facts["model"]
        run.tracked.set_tag("ctrflow.selected", best)
        run.tracked.log_metrics(evaluated[best].facts["metrics"])
        run.tracked.log_file(run.folder / f"evaluate/{best}/metrics.json")
        run.tracked.log_file(run.folder / "select/selection.json")
        if (importance := run.folder / f"evaluate/{best}" / IMPORTANCE).is_file():
            run.tracked.log_file(importance)
        reports.log(run, best)

    return run.step("select", fingerprints.of_selection(evaluated), make, record)
