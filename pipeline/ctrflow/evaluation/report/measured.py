"""Several models on the same rows: the tables that `measure` prints, and its page."""

from dataclasses import dataclass

from ctrflow.evaluation.report import charts
from ctrflow.evaluation.report.charts import Chart, Line
from ctrflow.evaluation.report.page import templates
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json

_STYLES = ("rival", "own", "good", "bad", "faint", "plain")  # the first model is the one to beat


@dataclass(frozen=True)
class Entry:
    model: str
    metrics: Metrics
    curves: Json


@dataclass(frozen=True)
class Table:
    title: str
    task: TaskSpec
    entries: list[Entry]

    @property
    def has_differences(self) -> bool:
        return any(own.metrics.get("difference") for own in self.entries)

    def cells(self) -> list[list[str]]:
        """The heads, and then a row a model."""
        columns = {"Model": [own.model for own in self.entries]}
        columns["Rows"] = [f"{own.metrics['rows']:,}" for own in self.entries]
        differences = [own.metrics.get("difference", {}) for own in self.entries]
        for key, title in self.task.metric_titles.items():
            values = (own.metrics.get(key) for own in self.entries)
            columns[title] = ["n/a" if own is None else f"{own:,.4f}" for own in values]
            if any(key in own for own in differences):
                columns[f"{title} difference"] = [
                    f"{own[key]:+.4f} ± {own[f'{key}_standard_error']:.4f}" if key in own else ""
                    for own in differences
                ]
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    def charts(self) -> list[Chart]:
        if not (drawn := [own for own in self.entries if own.curves][: len(_STYLES)]):
            return []
        rate = drawn[0].metrics["label_rate"]
        top = max(max(point) for own in drawn for point in own.curves["calibration"])

        def lines(curve: str, guide: Line) -> list[Line]:
            styled = zip(drawn, _STYLES, strict=False)
            dots = curve == "calibration"
            return [guide, *(Line(own.model, css, own.curves[curve], dots) for own, css in styled)]

        roc = lines("roc", Line("chance", "guide", [(0, 0), (1, 1)]))
        precision = lines("precision_recall", Line("chance", "guide", [(0, rate), (1, rate)]))
        calibration = lines("calibration", Line("ideal", "guide", [(0, 0), (top, top)]))
        return [
            Chart.of("ROC", "False positive rate", "True positive rate", roc),
            Chart.of("Precision and recall", "Recall", "Precision", precision),
            Chart.of("Calibration, by tenths", "Predicted rate", "Observed", calibration),
        ]


def as_text(tables: list[Table]) -> str:
    parts = []
    for table in tables:
        rows = table.cells()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
        parts.append("\n".join([table.title, *lines]))
    if any(table.has_differences for table in tables):
        parts.append("A difference is from the first model, ± its standard error.")
    return "\n\n".join(parts)


def render_measured(
    data: str, weight: str | None, tables: list[Table], warnings: dict[str, list[str]]
) -> str:
    page = templates().get_template("measured.html.jinja")
    return page.render(data=data, weight=weight, tables=tables, warnings=warnings, frame=charts)
