"""Two models on the same rows: their metrics, and the standard errors of the differences.

The errors are DeLong's for AUC, and paired ones for the loss and the grouped AUC. Rows are summed
into units that count as independent: single rows, or all rows of a group such as a user. Past a
million, several share a unit, which keeps the estimate unbiased and the memory bounded.
"""

import math
from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.breakdown import GroupedAuc
from ctrflow.evaluation.lists import list_metrics
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Ranking, Scored
from ctrflow.evaluation.sums import errors
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.texts import Array

_UNITS = 1 << 20


@dataclass(frozen=True)
class Compared:
    candidate: Metrics
    champion: Metrics
    champion_curves: dict[str, list[list[float]]]
    auc_error: float | None
    loss_error: float  # of the mean of the task's `errors`
    grouped_auc_error: float | None


class Comparison:
    def __init__(self, task: TaskSpec) -> None:
        self._task, self._rows = task, 0
        self._measured = Measurement(task), Measurement(task)
        self._ranked = Ranking(), Ranking()
        self._grouped = GroupedAuc(), GroupedAuc()
        self._loss_gaps, self._weights = np.zeros(_UNITS), np.zeros(_UNITS)
        self._label_weights = np.zeros(2)

    def add(
        self, candidate: Scored, champion_scores: Array, groups: tuple[Array, Array] | None = None
    ) -> None:
        """`groups` has each row's hash, and whether it is in a group at all."""
        if not (known := self._task.known(candidate.labels)).all():
            candidate, champion_scores = candidate.take(known), champion_scores[known]
            groups = groups and (groups[0][known], groups[1][known])
        champion = Scored(candidate.labels, champion_scores, candidate.weights)
        places = np.arange(self._rows, self._rows + len(champion_scores), dtype=np.uint64)
        self._rows += len(places)
        places = np.where(groups[1], groups[0], places) if groups else places
        units = (places % np.uint64(_UNITS)).astype(np.int32)
        gaps = errors(self._task, candidate) - errors(self._task, champion)
        np.add.at(self._loss_gaps, units, gaps * candidate.weights)
        np.add.at(self._weights, units, candidate.weights.astype(np.float64))
        self._label_weights += np.bincount(candidate.labels > 0, candidate.weights, 2)
        for at, rows in enumerate((candidate, champion)):
            self._measured[at].add(rows)
            if self._task.is_binary:
                self._ranked[at].add(rows, unit=units)
            if self._task.is_binary and groups:
                self._grouped[at].add_hashed(rows, *groups)

    def finish(self) -> Compared:
        (candidate, _), (champion, curves) = (measured.finish() for measured in self._measured)
        loss_error = _paired_error(self._loss_gaps, self._weights)
        auc_error = grouped_error = None
        if candidate.get("auc") is not None:
            ours, theirs = map(self._influences, self._ranked, (candidate, champion))
            auc_error = math.sqrt(np.square(ours - theirs).sum())
        (ours, weights), (theirs, _) = map(_within_groups, self._grouped, (candidate, champion))
        if weights.any():
            candidate["grouped_auc"] = float(ours.sum() / weights.sum())
            champion["grouped_auc"] = float(theirs.sum() / weights.sum())
            grouped_error = _paired_error(ours - theirs, weights)
        return Compared(candidate, champion, curves, auc_error, loss_error, grouped_error)

    def _influences(self, ranking: Ranking, metrics: Metrics) -> Array:
        """How far each unit moves the AUC."""
        others, clicks = self._label_weights
        counts = np.array([metrics["rows"] - metrics["clicks"], metrics["clicks"]])
        scales = np.sqrt(counts / np.maximum(counts - 1, 1)) / self._label_weights
        influences, levels = np.zeros(_UNITS), ranking.levels()
        keys, shares = np.empty(0, np.uint64), np.empty((2, 0))  # of well-ordered pairs, by label
        for block in ranking.records.blocks():
            while not len(keys) or keys[-1] < block["key"][-1]:
                at, is_needed = next(levels), keys >= block["key"][0]
                more = np.stack([at.beating_clicks / clicks, 1 - at.beating_others / others])
                keys = np.concatenate([keys[is_needed], at.keys])
                shares = np.concatenate([shares[:, is_needed], more], axis=1)
            labels = block["is_click"].astype(int)
            gaps = shares[labels, np.searchsorted(keys, block["key"])] - metrics["auc"]
            influences += np.bincount(
                block["unit"], gaps * block["weight"] * scales[labels], _UNITS
            )
        return influences


def _within_groups(grouped: GroupedAuc, metrics: Metrics) -> tuple[Array, Array]:
    """By unit: the sum of its groups' AUCs times their weights, and the sum of those weights.

    It adds NDCG and MRR to `metrics`.
    """
    weighted, totals = np.zeros(_UNITS), np.zeros(_UNITS)
    ranking, _ = grouped.ranked()
    metrics |= {key: own for key, own in list_metrics(ranking).items() if own is not None}
    for numbers, areas, weights in ranking.aucs():
        units = (numbers % np.uint64(_UNITS)).astype(np.int32)
        np.add.at(weighted, units, areas * weights)
        np.add.at(totals, units, weights)
    return weighted, totals


def _paired_error(gaps: Array, weights: Array) -> float:
    """Of a weighted mean difference, from each unit's weighted sum of differences."""
    weight, units = weights.sum(), np.count_nonzero(weights)
    centred = (gaps - weights * gaps.sum() / weight) / weight
    return math.sqrt(np.square(centred).sum() * units / max(units - 1, 1))
