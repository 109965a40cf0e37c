"""The gate's decision as a description. It tells what happened on a day, so it stays true."""

from ctrflow.evaluation.outcomes import WITH_POSITION
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.storage import Json
from ctrflow.tracking.descriptions import plain

TITLES = {
    "auc": "AUC",
    "grouped_auc": "Grouped AUC",
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "mae": "MAE",
}
_OUTCOMES = {
    "challenger": "Made the challenger",
    "held": "Held after a rollback",
    "passed": "Passed the gate",
}
_LONGEST_REASONS = 1500


def main_metric(metrics: Metrics) -> str:
    """The AUC, or what stands in for it with a numeric label or with one class."""
    keys = ("auc", "log_loss", "rmse", *metrics)
    return next(key for key in keys if isinstance(metrics.get(key), float))


def title(metric: str) -> str:
    return TITLES.get(metric, metric)


def described(decision: Json, date: str, valid: Metrics, links: str, more: str) -> str:
    """From `promotion.json` and the model's validation metrics.

    A run's page folds away all but three lines, so the result and the links come first.
    """
    outcome, compared = decision["outcome"], decision.get("comparison")
    # With a position, the gate compares other scores than those that the baseline stands beside.
    is_placed = bool(compared) and WITH_POSITION in valid
    ours, others = (compared["candidate"] if compared else valid), {}
    if compared:
        others[f"version {decision['champion']}"] = compared["champion"]
    if "baseline" in valid and not is_placed:
        others["the baseline"] = valid["baseline"]
    main, how = main_metric(ours), " with the position" if is_placed else ""
    rows = f"{'the same ' if others else ''}{ours['rows']:,} validation rows"
    lead = (
        f"{_OUTCOMES.get(outcome, outcome.capitalize())} on {date}. "
        f"{_figures(main, ours, others, how)}, on {rows}."
    )
    figures = [f"{_figures(key, ours, others, how)}." for key in _keys(ours) if key != main]
    if is_placed and "baseline" in valid:
        figures.append(
            f"{_figures(main, valid, {'the baseline': valid['baseline']}, ' as served')}."
        )
    rival = f"Version {decision['champion']} was the champion at that time."
    figures.append(rival if compared else "It was not compared with a champion.")
    reasons = "\n".join(f"- {plain(reason)}" for reason in decision["reasons"])
    if len(reasons) > _LONGEST_REASONS:
        reasons = reasons[:_LONGEST_REASONS].rpartition("\n")[0] + "\n- The report has the rest."
    parts = [f"{lead}\n{links}", reasons, " ".join(figures), more]
    return "\n\n".join(part.strip() for part in parts if part)


def of_data(newest: str | None, start: str | None) -> str:
    """`start` is the plan's account of the training days."""
    if not newest:
        return ""
    return f"The data ends on {newest}." + (f" The plan was: {plain(start)}." if start else "")


def _keys(metrics: Metrics) -> list[str]:
    return [key for key in TITLES if metrics.get(key) is not None]


def _figures(key: str, ours: Metrics, others: dict[str, Metrics], how: str) -> str:
    theirs = [f"{own[key]:.4f} for {name}" for name, own in others.items() if key in _keys(own)]
    against = f", against {' and '.join(theirs)}" if theirs else ""
    return f"{title(key)}{how} {ours[key]:.4f}{against}"
