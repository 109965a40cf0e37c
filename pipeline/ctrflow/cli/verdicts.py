"""What a stage tells the scheduler about its result, to be seen without opening a log."""

from ctrflow.artifacts.run_folder import Manifest
from ctrflow.config import Config
from ctrflow.daily.overview import splits
from ctrflow.notes import add_notes, is_scheduled
from ctrflow.runs.run import Run
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.tracking.registry import Registry, Version
from ctrflow.tracking.runs import TrackedRun

_TITLES = {"auc": "AUC", "rmse": "RMSE"}


def note_stage(run: Run, command: str, manifest: Manifest | None) -> None:
    if command == "plan":
        days, date = run.plan.days, run.config.daily.date
        start = f"warm from version {days.parent.version}" if days and days.parent else None
        add_notes(headline=f"{f'{date}: ' if days else ''}{start or 'from scratch'}")
    elif manifest and command == "evaluate":
        add_notes(headline=_score(run.config, manifest.facts["metrics"]["valid"]))
    elif manifest and command == "select":
        add_notes(headline=f"Selected {manifest.facts['model']}")


def note_promotion(run: Run, promotion: Manifest) -> None:
    if not is_scheduled():
        return
    config, facts, model = run.config, promotion.facts, run.selected().facts["model"]
    outcome, number, summary = facts["outcome"], facts["version"], facts["summary"]
    live = Registry(run.tracked.store, config.registered_model).champion()
    score = _score(config, run.evaluated(model).facts["metrics"]["valid"])
    verdict = "Passed the gate" if outcome == "passed" else outcome.capitalize()
    dated = f" for {config.daily.date}" if run.plan.days else ""
    add_notes(
        outcome=outcome,
        version=number,
        live=live and live.number,
        alert=f"{config.name}: {summary}" if outcome in ("rejected", "held") else None,
        headline=f"{verdict}: version {number}, {score}. {_live(live, number)}",
        summary=f"{summary[:1].upper()}{summary[1:]} Model {model}{dated}: "
        f"{splits(config, run.plan)}.",
    )


def note_refresh(config: Config, summary: str, number: int | None) -> None:
    """`number` is that of the new version, if there is one."""
    if not is_scheduled():
        return
    live = (registry := Registry.of(config)).champion()
    trained = TrackedRun.find(registry.store, live.run_id) if live and live.run_id else None
    metrics = {k.removeprefix("valid_"): v for k, v in (trained.metrics if trained else {}).items()}
    score = f", {_score(config, metrics)} when trained" if metrics.keys() & _TITLES else ""
    if number:
        headline = f"Refreshed: version {number}{score}. {_live(live, number)}"
    else:
        headline = "Unchanged" + (
            f": version {live.number}{score}. It stayed live." if live else ""
        )
    add_notes(
        outcome="refreshed" if number else "unchanged",
        version=number,
        live=live and live.number,
        headline=headline,
        summary=summary,
    )


def _score(config: Config, metrics: Metrics) -> str:
    for key, title in _TITLES.items():
        if key in metrics:
            return f"{title} {'undefined' if metrics[key] is None else f'{metrics[key]:.4f}'}"
    return config.data.label.spec.headline(metrics)


def _live(live: Version | None, number: int) -> str:
    """In the past tense, since the text stays on the run's page."""
    if live is None:
        return "No version was live."
    return "It went live." if live.number == number else f"Version {live.number} stayed live."
