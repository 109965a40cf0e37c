"""What the command prints when it is done."""

import shlex
from collections.abc import Collection

from ctrflow import storage
from ctrflow.artifacts.plan import FROZEN_CONFIG
from ctrflow.artifacts.run_folder import REPORT, Manifest
from ctrflow.config.data import Synthetic
from ctrflow.evaluation.gate_rules import brief_verdict
from ctrflow.evaluation.outcomes import WITH_POSITION
from ctrflow.evaluation.report.answers import answers
from ctrflow.evaluation.report.verdict import verdict as ship_or_not
from ctrflow.onboarding import synthesize
from ctrflow.progress import duration
from ctrflow.runs import reports
from ctrflow.runs.run import Run
from ctrflow.serving.repository import REPOSITORY
from ctrflow.serving.triton_config import RANK_SUFFIX
from ctrflow.serving.verification import SAMPLE_RANKING, SAMPLE_REQUEST

_ORDER = ["plan", "etl", "train", "evaluate", "select", "export", "promote"]


def next_stage(run: Run, done: str) -> str:
    config, out = storage.shown(run.folder / FROZEN_CONFIG), storage.shown(run.folder.root)
    following = _ORDER[_ORDER.index(done) + 1]
    return "Next: " + shlex.join(["ctrflow", following, config, "--out", out])


def serving(run: Run) -> str:
    return _table({"Serving": _serving(run).items()})


def closing(run: Run, promotion: Manifest, *, show_reuse: bool) -> str:
    out, store = storage.shown(run.folder.root), run.tracked.store
    scoring = ["ctrflow", "predict", out, f"{out}/etl/raw/valid", "-o", "scores.csv"]
    commands = {"Score": shlex.join(scoring)}
    if promotion.facts["outcome"] != "rejected":
        commands |= _serving(run)
    if not run.tracked.url and not store.public_uri.startswith("databricks"):
        commands["Browse"] = shlex.join(["mlflow", "ui", "--backend-store-uri", store.public_uri])
    if promotion.facts["outcome"] == "challenger":
        approving = [f"{out}/{FROZEN_CONFIG}", "--out", out, "--set", "promotion.to=champion"]
        commands["Approve"] = shlex.join(["ctrflow", "promote", *approving])
        commands["Retire"] = shlex.join(["ctrflow", "retire", f"{out}/{FROZEN_CONFIG}"])
    places = {
        "Report": f"{out}/evaluate/{run.selected().facts['model']}/{REPORT}",
        "Run folder": out,
        "Export": f"{out}/export/{REPOSITORY}",
        "MLflow": run.tracked.url or f"run {run.tracked.id} in {store.public_uri}",
    }
    checks = storage.read_json(run.folder / "promote/promotion.json")["checks"]
    verdict = brief_verdict({"summary": promotion.facts["summary"], "checks": checks})
    gate = [("pass" if check["passed"] else "FAIL", check["detail"]) for check in checks]
    return _table(
        {
            "Results": _results(run).items(),
            "Gate": [*gate, ("Verdict", verdict)],
            "In short": _in_short(run).items(),
            "Times": _times(run, show_reuse).items(),
            "Where": places.items(),
            "Next": commands.items(),
        }
    )


def _table(sections: dict[str, Collection[tuple[str, str]]]) -> str:
    lines = []
    for title, rows in sections.items():
        width = max(len(label) for label, _ in rows)
        lines += ["", title]
        for label, text in rows:
            lines.append(f"  {label:{width}}  " + text.replace("\n", "\n" + " " * (width + 4)))
    return "\n".join(lines)


def _in_short(run: Run) -> dict[str, str]:
    """The report's first screen. The gate's section has the verdict's reasons."""
    contents = reports.of_selected(run)
    found = {title: str(answer) for title, answer in answers(contents).items()}
    return {"Advice": f"{ship_or_not(contents).lead}."} | found


def _serving(run: Run) -> dict[str, str]:
    name, repository = run.config.name, storage.shown(run.folder / "export" / REPOSITORY)

    def query(model: str, sample: str) -> str:
        url = f"http://localhost:8000/v2/models/{model}/infer"
        return shlex.join(["curl", url, "--data-binary", f"@{repository}/{model}/1/{sample}"])

    return {
        "Serve": shlex.join(["tritonserver", "--model-repository", repository]),
        "Query": query(name, SAMPLE_REQUEST),
    } | ({"Rank": query(name + RANK_SUFFIX, SAMPLE_RANKING)} if run.config.export.rank else {})


def _results(run: Run) -> dict[str, str]:
    evaluated, best = run.all_evaluated(), run.selected().facts["model"]
    rows = {}
    for name, manifest in evaluated.items():
        for split, metrics in manifest.facts["metrics"].items():
            mark = ", selected" if name == best and split == "valid" and len(evaluated) > 1 else ""
            text = run.config.data.label.spec.headline(metrics)
            if metrics.get("grouped_auc") is not None:
                text += f", AUC by {run.config.evaluation.group_by} {metrics['grouped_auc']:.4f}"
            if metrics.get("ndcg") is not None:
                text += f", NDCG {metrics['ndcg']:.4f}, MRR {metrics['mrr']:.4f}"
            rows[f"{name}, {split}"] = f"{text} ({metrics['rows']:,} rows{mark})"
            if placed := metrics.get(WITH_POSITION):
                rows[f"{name}, {split}, with position"] = run.config.data.label.spec.headline(
                    placed
                )
            for task, own in metrics.get("tasks", {}).items():
                text = (
                    run.config.data.tasks[task].spec.headline(own) if own["rows"] else "not known"
                )
                rows[f"{name}, {split}, {task}"] = f"{text} ({own['rows']:,} rows)"
    rows |= {name: "failed" for name in run.config.models if name not in evaluated}
    valid = run.config.data.valid
    if isinstance(valid, Synthetic):
        reachable = synthesize.best_auc(run.folder, "valid", valid.synthetic, run.config.seed)
        if reachable is not None:
            rows["best reachable"] = f"AUC {reachable:.4f} (the true click probabilities)"
    return rows


def _times(run: Run, show_reuse: bool) -> dict[str, str]:
    steps = {"etl": run.encoded()}
    for name in run.all_evaluated():
        steps |= {f"train/{name}": run.trained(name), f"evaluate/{name}": run.evaluated(name)}
    steps["export"] = run.exported()
    return {
        step.replace("/", " "): duration(manifest.seconds)
        + (" (reused)" if show_reuse and step in run.skipped else "")
        for step, manifest in steps.items()
    }
