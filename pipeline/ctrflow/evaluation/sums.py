"""The metrics that follow from sums over rows."""

import numpy as np

from ctrflow.evaluation.ranking import Scored
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.texts import Array


def errors(task: TaskSpec, rows: Scored) -> Array:
    return task.errors(rows.labels, rows.scores.astype(np.float64))


class Sums:
    """For each of a fixed number of groups."""

    def __init__(self, task: TaskSpec, groups: int = 1) -> None:
        self._task, self._groups = task, groups
        self._sums: dict[str, Array] = {}

    def add(self, rows: Scored, groups: Array | None = None) -> None:
        if not (known := self._task.known(rows.labels)).all():
            rows, groups = rows.take(known), None if groups is None else groups[known]
        weights, scores = rows.weights.astype(np.float64), rows.scores.astype(np.float64)
        terms: dict[str, Array] = {
            "rows": np.ones(len(weights)),
            "weight": weights,
            "label": weights * rows.labels,
            "score": weights * scores,
            "loss": weights * self._task.errors(rows.labels, scores),
            **self._task.terms(rows.labels, scores, weights),
        }
        if not self._task.is_binary:
            terms |= {f"loss**{n}": terms["loss"] ** n * weights ** (2 - n) for n in range(3)}
        for name, values in terms.items():
            sums = values.sum() if groups is None else np.bincount(groups, values, self._groups)
            self._sums[name] = self._sums.get(name, np.zeros(self._groups)) + sums

    def total(self, name: str, group: int = 0) -> float:
        return float(self._sums[name][group]) if self._sums else 0.0

    def metrics(self, group: int = 0) -> Metrics:
        sums = {name: float(values[group]) for name, values in self._sums.items()}
        sums["weight"] = sums["weight"] or 1.0
        common = {"mean_score": sums["score"] / sums["weight"], "rows": int(sums["rows"])}
        if self._task.is_binary:
            return self._task.metrics(sums) | common
        mean = sums["loss"] / sums["weight"]
        spread = sums["loss**2"] - 2 * mean * sums["loss**1"] + mean**2 * sums["loss**0"]
        error = max(spread, 0) ** 0.5 / sums["weight"]  # the mean loss's standard error
        of_numbers = {"label_mean": sums["label"] / sums["weight"], "loss_error": error}
        return self._task.metrics(sums) | of_numbers | common
