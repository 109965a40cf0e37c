"""The plots of a model's report."""

from dataclasses import dataclass

from ctrflow.evaluation.report.charts import Chart, Line
from ctrflow.evaluation.report.contents import Contents
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.storage import Json


@dataclass(frozen=True)
class Bar:
    """A column's importance. The places are in percent of the plot's width."""

    name: str
    rise: float
    margin: float  # two standard errors
    is_droppable: bool
    span: tuple[float, float]  # the start and the width
    whisker: tuple[float, float]


def importance_bars(contents: Contents) -> list[Bar]:
    if not (rises := contents.importance):
        return []
    about = contents.curves["importance"]
    margins = {name: 2 * about["errors"].get(name, 0) for name in rises}
    low = min(0, *(rise - margins[name] for name, rise in rises.items()))
    high = max(0, *(rise + margins[name] for name, rise in rises.items()))

    def span(*ends: float) -> tuple[float, float]:
        start, end = (100 * (own - low) / (high - low or 1) for own in sorted(ends))
        return round(start, 2), round(end - start, 2)

    return [
        Bar(
            name,
            rise,
            margins[name],
            name in about["droppable"],
            span(0, rise),
            span(rise - margins[name], rise + margins[name]),
        )
        for name, rise in rises.items()
    ]


def task_charts(contents: Contents, task: str) -> list[Chart]:
    curves, metrics = contents.curves[f"valid/{task}"], contents.metrics["valid"]["tasks"][task]
    return quality_charts(contents.model, curves, metrics, {})


def position_charts(contents: Contents) -> list[Chart]:
    if not (points := contents.curves.get("position", {}).get("effects")):
        return []
    lines = [Line("against the served score", "own", points, True)]
    return [Chart.of("The position's effect", "Position", "Added to the output", lines)]


def quality_charts(model: str, own: Json, metrics: Json, champion: Json) -> list[Chart]:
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


def learning_charts(history: list[Json], task: TaskSpec) -> list[Chart]:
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
