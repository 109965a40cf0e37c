"""From a model's results to its page."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from ctrflow.evaluation.gate_rules import brief_verdict
from ctrflow.evaluation.report import charts
from ctrflow.evaluation.report.charts import Chart, Line
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.storage import Json

if TYPE_CHECKING:
    from jinja2 import Environment

_TITLES = {
    "promoted": ("good", "Promoted"),
    "challenger": ("good", "Passed, as the challenger"),
    "passed": ("good", "Passed the gate"),
    "held": ("wait", "Passed, but promotion is on hold"),
    "rejected": ("bad", "Rejected"),
}


@dataclass(frozen=True)
class Contents:
    pipeline: str
    model: str
    spec: ModelSpec
    group_by: str | None
    metrics: dict[str, Json]  # by split
    curves: dict[str, Json]
    history: list[Json]
    training: Json
    profile: Json
    start: str | None  # of a dated run
    findings: list[str]  # of the data check
    leaks: list[str]
    candidates: dict[str, Json]  # their validation metrics, once one is selected
    failed: list[str]
    selected: str | None
    promotion: Json | None


def render(contents: Contents) -> str:
    task, promotion = contents.spec.tasks[0], contents.promotion
    comparison = promotion["comparison"] if promotion else None
    # With a position, the gate's curves are of other scores than these plots.
    is_comparable = comparison and not contents.spec.features.position
    champion_curves = comparison["champion_curves"] if comparison and is_comparable else {}
    return (
        templates()
        .get_template("report.html.jinja")
        .render(
            **vars(contents),
            valid=contents.metrics["valid"],
            is_binary=task.is_binary,
            columns=task.metric_titles,
            compared_columns=_compared_columns(task, contents.group_by),
            verdict=_verdict(contents),
            checks=promotion["checks"] if promotion and contents.model == contents.selected else [],
            comparison=comparison,
            quality=_quality_charts(
                contents.model, contents.curves["valid"], contents.metrics["valid"], champion_curves
            ),
            learning=_learning_charts(contents.history, task),
            tasks=[(own, _task_charts(contents, own.name)) for own in contents.spec.tasks[1:]],
            position=_position_charts(contents),
            frame=charts,
        )
    )


@cache
def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # a trainer's Python may lack it

    environment = Environment(
        loader=PackageLoader("ctrflow.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: "n/a" if value is None else f"{value:,.4f}",
        "percent": lambda value: "" if value is None else f"{value:.1%}",
        "whole": lambda value: "" if value is None else f"{value:,.0f}",
    }
    return environment


def _compared_columns(task: TaskSpec, group_by: str | None) -> dict[str, str]:
    if not (group_by and task.is_binary):
        return task.metric_titles
    return {"auc": "AUC", "grouped_auc": f"AUC by {group_by}"} | task.metric_titles


def _verdict(contents: Contents) -> tuple[str, str, str]:
    """A tone, a title and a sentence."""
    if contents.selected is None:
        return "plain", "Evaluated", "Selection and the gate have not run yet."
    if contents.selected != contents.model:
        return "plain", "Not selected", f"{contents.selected} did better on the validation rows."
    if not (promotion := contents.promotion):
        return "plain", "Selected", "It did best on the validation rows. The gate has not run yet."
    sentence = brief_verdict(promotion)
    sentence = sentence[0].upper() + sentence[1:]
    return *_TITLES[promotion["outcome"]], sentence


def _task_charts(contents: Contents, task: str) -> list[Chart]:
    curves, metrics = contents.curves[f"valid/{task}"], contents.metrics["valid"]["tasks"][task]
    return _quality_charts(contents.model, curves, metrics, {})


def _position_charts(contents: Contents) -> list[Chart]:
    if not (points := contents.curves.get("position", {}).get("effects")):
        return []
    lines = [Line("against the served score", "own", points, True)]
    return [Chart.of("The position's effect", "Position", "Added to the output", lines)]


def _quality_charts(model: str, own: Json, metrics: Json, champion: Json) -> list[Chart]:
    if not own:
        return []
    rate = metrics["label_rate"]
    top = max(map(max, own["calibration"] + champion.get("calibration", [])))

    def lines(curve: str, guide: Line, *, dots: bool = False) -> list[Line]:
        theirs = Line("champion", "rival", champion.get(curve, []), dots)
        return [guide, theirs, Line(model, "own", own[curve], dots)]

    roc = lines("roc", Line("chance", "guide", [(0, 0), (1, 1)]))
    precision = lines("precision_recall", Line("chance", "guide", [(0, rate), (1, rate)]))
    calibration = lines("calibration", Line("ideal", "guide", [(0, 0), (top, top)]), dots=True)
    return [
        Chart.of("ROC", "False positive rate", "True positive rate", roc),
        Chart.of("Precision and recall", "Recall", "Precision", precision),
        Chart.of("Calibration, by tenths", "Predicted rate", "Observed", calibration),
    ]


def _learning_charts(history: list[Json], task: TaskSpec) -> list[Chart]:
    def line(label: str, key: str) -> Line:
        points = [(point["step"], point[key]) for point in history if key in point]
        is_valid = label == "validation"
        return Line(label, "own" if is_valid else "faint", points, is_valid and len(points) < 40)

    losses = [line("training", "train_loss"), line("validation", "valid_log_loss")]
    key, score = next(iter(task.metric_titles.items()))
    parts = [
        ("Loss", task.loss_title, losses),
        (f"Validation {score}", score, [line("validation", f"valid_{key}")]),
        ("Learning rate", "Rate", [line("training", "learning_rate")]),
    ]
    return [
        Chart.of(title, "Step", axis, lines)
        for title, axis, lines in parts
        if any(line.points for line in lines)
    ]
