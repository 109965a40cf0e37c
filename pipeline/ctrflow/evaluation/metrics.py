"""A split's metrics: exact, with ties and weights, in memory that does not grow with the rows."""

import math
from statistics import NormalDist

import numpy as np

from ctrflow.evaluation.curves import Curves
from ctrflow.evaluation.ranking import Ranking, Scored
from ctrflow.evaluation.sums import Sums
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

Z_95 = NormalDist().inv_cdf(0.975)


class Measurement:
    def __init__(self, task: TaskSpec) -> None:
        self._task, self._sums, self._ranking = task, Sums(task), Ranking()

    def add(self, rows: Scored) -> None:
        if not (known := self._task.known(rows.labels)).all():
            rows = rows.take(known)
        self._sums.add(rows)
        if self._task.is_binary:
            self._ranking.add(rows)

    def finish(self) -> tuple[Metrics, Json]:
        """The metrics, and the points of the plots."""
        metrics = self._sums.metrics()
        if not self._task.is_binary:
            return metrics, {}
        clicks = self._sums.total("label")
        others = self._sums.total("weight") - clicks
        if not 0 < metrics["label_rate"] < 1:
            undefined = dict.fromkeys(("auc", "auc_low", "auc_high", "average_precision"))
            why = "all rows have the same label" if metrics["rows"] else "no row has a label"
            note = f"AUC is undefined: {why}."
            return undefined | metrics | {"note": note}, {}

        curves, area, precision = Curves(clicks, others), 0.0, 0.0
        of_clicks, of_others = np.zeros(3), np.zeros(3)
        for at in self._ranking.levels():
            outranked, outranking = 1 - at.beating_others / others, at.beating_clicks / clicks
            area += float((at.others * outranking).sum()) / others
            of_clicks += _moments(outranked, at.click_squares / clicks**2)
            of_others += _moments(outranking, at.other_squares / others**2)
            found = at.clicks_above + at.clicks
            shown = np.maximum(found + at.others_above + at.others, np.finfo(float).tiny)
            precision += float((at.clicks * found / shown).sum()) / clicks
            curves.add(at)
        # DeLong's variance: that of each row's share of well-ordered pairs, by label.
        counts = (metrics["clicks"], metrics["rows"] - metrics["clicks"])
        variance = sum(
            (second - 2 * area * first + area**2 * weight) * count / max(count - 1, 1)
            for (weight, first, second), count in zip((of_clicks, of_others), counts, strict=True)
        )
        error = math.sqrt(max(variance, 0))
        ranked = {
            "auc": min(area, 1.0),
            "auc_low": max(area - Z_95 * error, 0.0),
            "auc_high": min(area + Z_95 * error, 1.0),
            "average_precision": precision,
            "calibration_error": curves.calibration_error(),
        }
        return ranked | metrics, curves.points()


def _moments(values: Array, weights: Array) -> Array:
    return np.array([weights.sum(), (weights * values).sum(), (weights * values * values).sum()])
