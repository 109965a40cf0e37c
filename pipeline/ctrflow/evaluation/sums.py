"""The metrics that follow from sums over rows."""

import math
from typing import Any

import numpy as np

from ctrflow.config.data import Task
from ctrflow.evaluation.ranking import Scored
from ctrflow.transform.texts import Array

Metrics = dict[str, Any]

# Scores are float32, which cannot come nearer to 1 than this.
_SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


def losses(task: Task, rows: Scored) -> Array:
    """Each row's log loss, or squared error."""
    scores = rows.scores.astype(np.float64)
    if task == "regression":
        squares: Array = np.square(scores - rows.labels)
        return squares
    clipped = np.clip(scores, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    logs: Array = np.log(np.where(rows.labels > 0, clipped, 1 - clipped))
    return -logs


class Sums:
    """For each of a fixed number of groups."""

    def __init__(self, task: Task, groups: int = 1) -> None:
        self._task, self._groups = task, groups
        self._sums: dict[str, Array] = {}

    def add(self, rows: Scored, groups: Array | None = None) -> None:
        weights, scores = rows.weights.astype(np.float64), rows.scores.astype(np.float64)
        terms: dict[str, Array] = {
            "rows": np.ones(len(weights)),
            "weight": weights,
            "label": weights * rows.labels,
            "score": weights * scores,
            "loss": weights * losses(self._task, rows),
        }
        if self._task == "binary":
            terms["clicks"] = (rows.labels > 0) * 1.0
            terms["variance"] = weights * weights * scores * (1 - scores)
        else:
            terms["distance"] = weights * np.abs(scores - rows.labels)
            terms["square"] = weights * np.square(rows.labels.astype(np.float64))
        for name, values in terms.items():
            sums = values.sum() if groups is None else np.bincount(groups, values, self._groups)
            self._sums[name] = self._sums.get(name, np.zeros(self._groups)) + sums

    def total(self, name: str, group: int = 0) -> float:
        return float(self._sums[name][group]) if self._sums else 0.0

    def metrics(self, group: int = 0) -> Metrics:
        sums = {name: float(values[group]) for name, values in self._sums.items()}
        weight = sums["weight"] or 1.0
        loss, rate, mean_score = (sums[name] / weight for name in ("loss", "label", "score"))
        if self._task == "regression":
            metrics: Metrics = {"rmse": math.sqrt(loss), "mae": sums["distance"] / weight}
            metrics["label_mean"] = rate
            metrics["label_deviation"] = math.sqrt(max(sums["square"] / weight - rate**2, 0))
        else:
            entropy = -sum(share * math.log(share) for share in (rate, 1 - rate) if share > 0)
            metrics = {
                "log_loss": loss,
                "normalized_entropy": loss / entropy if entropy > 0 else None,
                "calibration": mean_score / rate if rate else None,
                # Predicted minus observed clicks, in deviations of a calibrated model's noise.
                "calibration_z": (sums["score"] - sums["label"]) / (sums["variance"] ** 0.5 or 1),
                "clicks": int(sums["clicks"]),
                "label_rate": rate,
            }
        return metrics | {"mean_score": mean_score, "rows": int(sums["rows"])}
