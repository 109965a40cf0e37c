"""Several models on the same rows: the tables that `measure` prints, and its page."""

from dataclasses import dataclass

from ctrflow.errors import quoted
from ctrflow.evaluation.metrics import Z_95
from ctrflow.evaluation.report import charts
from ctrflow.evaluation.report.charts import Chart, Line
from ctrflow.evaluation.report.page import compared_columns, slice_columns, templates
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
    group_by: str | None
    entries: list[Entry]

    @property
    def has_differences(self) -> bool:
        return any(own.metrics.get("difference") for own in self.entries)

    def cells(self) -> list[list[str]]:
        """The heads, and then a row a model."""
        columns = {"Model": [own.model for own in self.entries]}
        columns["Rows"] = [f"{own.metrics['rows']:,}" for own in self.entries]
        differences = [own.metrics.get("difference", {}) for own in self.entries]
        for key, title in compared_columns(self.task, self.group_by).items():
            values = (own.metrics.get(key) for own in self.entries)
            columns[title] = list(map(_number, values))
            if any(key in own for own in differences):
                columns[f"{title} difference"] = [_difference(own, key) for own in differences]
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    def slice_cells(self) -> dict[str, list[list[str]]]:
        """For each column: the heads, and then a row for each value and model."""
        titles, found = slice_columns(self.task, self.group_by), {}
        sliced = [own for own in self.entries if "slices" in own.metrics]
        for column in sliced[0].metrics["slices"] if sliced else ():
            found[column] = [[column, "Model", "Rows", *titles.values()]]
            by_model = [{s["value"]: s for s in own.metrics["slices"][column]} for own in sliced]
            for value in by_model[0]:
                name = (
                    "all other values"
                    if value is None
                    else quoted(value, 40)
                    if value
                    else "missing"
                )
                found[column] += [
                    [name, entry.model, f"{own['rows']:,}", *(_number(own.get(k)) for k in titles)]
                    for entry, slices in zip(sliced, by_model, strict=True)
                    if (own := slices.get(value))
                ]
        return found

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


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.4f}"


def _difference(found: Metrics, key: str) -> str:
    if key not in found:
        return ""
    return f"{found[key]:+.4f} ± {Z_95 * found[f'{key}_standard_error']:.4f}"


def as_text(tables: list[Table]) -> str:
    parts = []
    titled = [(table.title, table.cells()) for table in tables]
    for table in tables:
        titled += ((f"{table.title}, by {name}", own) for name, own in table.slice_cells().items())
    for title, rows in titled:
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
        parts.append("\n".join([title, *lines]))
    if any(table.has_differences for table in tables):
        parts.append("A difference is from the first model, ± its 95% margin.")
    return "\n\n".join(parts)


def render_measured(
    data: str, weight: str | None, tables: list[Table], warnings: dict[str, list[str]]
) -> str:
    page = templates().get_template("measured.html.jinja")
    return page.render(data=data, weight=weight, tables=tables, warnings=warnings, frame=charts)
