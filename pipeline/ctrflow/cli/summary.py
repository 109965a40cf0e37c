"""What the command prints when it is done."""

import shlex

from ctrflow import storage
from ctrflow.config.data import Synthetic
from ctrflow.evaluation.metrics import headline
from ctrflow.progress import duration
from ctrflow.runs.folder import Manifest
from ctrflow.runs.plan import FROZEN_CONFIG
from ctrflow.serving.repository import REPOSITORY
from ctrflow.stages import synthesize
from ctrflow.stages.run import Run

_ORDER = ["plan", "etl", "train", "evaluate", "select", "export", "promote"]


def next_stage(run: Run, done: str) -> str:
    config, out = storage.shown(run.folder / FROZEN_CONFIG), storage.shown(run.folder.root)
    following = _ORDER[_ORDER.index(done) + 1]
    return "Next: " + shlex.join(["ctrflow", following, config, "--out", out])


def closing(run: Run, promotion: Manifest, *, show_reuse: bool) -> str:
    out, store = storage.shown(run.folder.root), run.tracked.store
    repository = storage.shown(run.folder / "export" / REPOSITORY)
    scoring = ["ctrflow", "predict", out, f"{out}/etl/raw/valid", "-o", "scores.csv"]
    commands = {
        "Score": shlex.join(scoring),
        "Serve": shlex.join(["tritonserver", "--model-repository", repository]),
    }
    if not run.tracked.url:
        commands["Browse"] = shlex.join(["mlflow", "ui", "--backend-store-uri", store.public_uri])
    places = {
        "Run folder": out,
        "Export": repository,
        "MLflow": run.tracked.url or f"run {run.tracked.id} in {store.public_uri}",
        "Registry": promotion.facts["summary"],
    }
    sections = {"Results": _results(run), "Times": _times(run, show_reuse)}
    sections |= {"Where": places, "Next": commands}
    width = max(len(label) for rows in sections.values() for label in rows)
    return "".join(
        f"\n{title}\n" + "".join(f"  {label:{width}}  {text}\n" for label, text in rows.items())
        for title, rows in sections.items()
    ).rstrip("\n")


def _results(run: Run) -> dict[str, str]:
    evaluated, best = run.all_evaluated(), run.selected().facts["model"]
    rows = {}
    for name, manifest in evaluated.items():
        for split, metrics in manifest.facts["metrics"].items():
            mark = ", selected" if name == best and split == "valid" and len(evaluated) > 1 else ""
            rows[f"{name}, {split}"] = f"{headline(metrics)} ({metrics['rows']:,} rows{mark})"
    valid = run.config.data.valid
    if isinstance(valid, Synthetic):
        reachable = synthesize.best_auc(run.folder, "valid", valid.synthetic, run.config.seed)
        if reachable is not None:
            rows["best reachable"] = f"AUC {reachable:.4f} (the true click probabilities)"
    return rows


def _times(run: Run, show_reuse: bool) -> dict[str, str]:
    steps = {"etl": run.encoded()}
    for name in run.config.models:
        steps |= {f"train/{name}": run.trained(name), f"evaluate/{name}": run.evaluated(name)}
    steps["export"] = run.exported()
    return {
        step.replace("/", " "): duration(manifest.seconds)
        + (" (reused)" if show_reuse and step in run.skipped else "")
        for step, manifest in steps.items()
    }
