"""Each model's `report.html`. Evaluation writes it, and selection and promotion add to it."""

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import REPORT
from ctrflow.etl.profile import PROFILE
from ctrflow.evaluation.report import Contents, render
from ctrflow.runs.checks import drift_findings, leak_checks
from ctrflow.runs.run import Run
from ctrflow.storage import Json


def write_first(run: Run, name: str, work: UPath) -> None:
    storage.write_text(work / REPORT, _render(run, name, work, {}, None, None))


def revise(run: Run, *, selected: str | None = None, gated: bool = False) -> None:
    evaluated = run.all_evaluated()
    candidates = {name: manifest.facts["metrics"]["valid"] for name, manifest in evaluated.items()}
    selected = selected or run.selected().facts["model"]
    promotion = storage.read_json(run.folder / "promote/promotion.json") if gated else None
    for name in evaluated:
        folder = run.folder / f"evaluate/{name}"
        page = _render(run, name, folder, candidates, selected, promotion)
        if (folder / REPORT).read_bytes() != page.encode():
            storage.write_text(folder / REPORT, page)


def log(run: Run, selected: str | None = None) -> None:
    for name in run.all_evaluated():
        run.tracked.child(name).log_file(run.folder / f"evaluate/{name}" / REPORT)
    selected = selected or run.selected().facts["model"]
    run.tracked.log_file(run.folder / f"evaluate/{selected}" / REPORT)


def _render(
    run: Run,
    name: str,
    folder: UPath,
    candidates: dict[str, Json],
    selected: str | None,
    promotion: Json | None,
) -> str:
    trained = run.folder / f"train/{name}"
    return render(
        Contents(
            pipeline=run.config.name,
            model=name,
            spec=StoredModel(trained / "model").spec,
            group_by=run.config.evaluation.group_by,
            metrics=storage.read_json(folder / "metrics.json"),
            curves=storage.read_json(folder / "curves.json"),
            history=storage.read_json(trained / "history.json")["points"],
            training=storage.read_json(trained / "summary.json"),
            profile=PROFILE.read(run.folder / "etl/profile.json"),
            start=run.plan.days.describe() if run.plan.days else None,
            findings=[finding.text for finding in drift_findings(run)],
            leaks=[check.detail for check in leak_checks(run) if not check.passed],
            candidates=candidates,
            failed=[other for other in run.config.models if candidates and other not in candidates],
            selected=selected,
            promotion=promotion,
        )
    )
