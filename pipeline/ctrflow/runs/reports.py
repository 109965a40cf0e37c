"""Each model's `report.html`. Evaluation writes it, and selection and promotion add to it."""

from dataclasses import replace

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import IMPORTANCE, REPORT
from ctrflow.etl.profile import PROFILE
from ctrflow.evaluation.default_slices import default_slices
from ctrflow.evaluation.report import Contents, Live, render
from ctrflow.runs.checks import drift_findings, leak_checks
from ctrflow.runs.run import Run
from ctrflow.storage import Json
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, Registry
from ctrflow.transform.spec import TransformSpec

_SLICES = "slices.json"


def write_first(run: Run, name: str, work: UPath) -> None:
    contents, settings = _evaluated(run, name, work), run.config.evaluation
    held_out = replace(run.held_out(name, "valid"), scores_file=work / "valid_scores.parquet")
    if held_out.raw_files and not settings.slices:
        slices = default_slices(contents.task, run.folder / "etl", held_out, settings.group_by)
        slices = {column: own for column, own in slices.items() if column not in contents.slices}
        storage.write_json(work / _SLICES, slices)
        contents = replace(contents, default_slices=slices)
    storage.write_text(work / REPORT, render(contents))


def revise(run: Run, *, selected: str | None = None, gated: bool = False) -> None:
    later = _later(run, selected or run.selected().facts["model"], gated=gated)
    for name in later["candidates"]:
        folder = run.folder / f"evaluate/{name}"
        page = render(replace(_evaluated(run, name, folder), **later))
        if (folder / REPORT).read_bytes() != page.encode():
            storage.write_text(folder / REPORT, page)


def of_selected(run: Run) -> Contents:
    """After the gate."""
    name = run.selected().facts["model"]
    contents = _evaluated(run, name, run.folder / f"evaluate/{name}")
    return replace(contents, **_later(run, name, gated=True))


def log(run: Run, selected: str | None = None) -> None:
    for name in run.all_evaluated():
        run.tracked.child(name).log_file(run.folder / f"evaluate/{name}" / REPORT)
    selected = selected or run.selected().facts["model"]
    run.tracked.log_file(run.folder / f"evaluate/{selected}" / REPORT)


def _evaluated(run: Run, name: str, folder: UPath) -> Contents:
    def optional(file: str) -> Json:
        """An earlier release's evaluation lacks it."""
        return storage.read_json(folder / file) if (folder / file).is_file() else {}

    trained = run.folder / f"train/{name}"
    return Contents(
        pipeline=run.config.name,
        model=name,
        spec=StoredModel(trained / "model").spec,
        group_by=run.config.evaluation.group_by,
        past=TransformSpec.load(run.folder / "etl/transform").past,
        metrics=storage.read_json(folder / "metrics.json"),
        curves=storage.read_json(folder / "curves.json"),
        importance=optional(IMPORTANCE),
        default_slices=optional(_SLICES),
        history=storage.read_json(trained / "history.json")["points"],
        training=storage.read_json(trained / "summary.json"),
        profile=PROFILE.read(run.folder / "etl/profile.json"),
        start=run.plan.days.describe() if run.plan.days else None,
        sources=_sources(run),
        findings=[finding.text for finding in drift_findings(run)],
        leaks=[check.detail for check in leak_checks(run) if not check.passed],
    )


def _later(run: Run, selected: str, *, gated: bool) -> Json:
    """What selection and the gate add."""
    candidates = {name: own.facts["metrics"]["valid"] for name, own in run.all_evaluated().items()}
    return {
        "candidates": candidates,
        "failed": [name for name in run.config.models if name not in candidates],
        "selected": selected,
        "promotion": storage.read_json(run.folder / "promote/promotion.json") if gated else None,
        "live": _live(run) if gated else None,
    }


def _live(run: Run) -> Live:
    registry = Registry(run.tracked.store, run.config.registered_model)
    state = registry.alias_state()
    champion = registry.find(state.aliases.get(CHAMPION))
    tags = champion.tags if champion else {}
    return Live(
        champion=state.aliases.get(CHAMPION),
        challenger=state.aliases.get(CHALLENGER),
        champion_day=tags.get("day"),
        refresh_of=int(tags.get("refresh_of", 0)) or None,
        is_on_hold=bool(state.hold),
    )


def _sources(run: Run) -> dict[str, list[str]]:
    return {
        origin: sorted({file.day or file.source.path.rpartition("/")[2] for file in files})
        for origin in ("train", "valid", "test")
        if (files := run.plan.inputs.get(origin))
    }
