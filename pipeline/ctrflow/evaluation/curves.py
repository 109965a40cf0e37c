"""The points of the ROC, precision-recall and calibration plots."""

import numpy as np

from ctrflow.evaluation.ranking import Levels
from ctrflow.storage import Json

_POINTS = 200
_CALIBRATION_BINS = 10


class Curves:
    def __init__(self, clicks: float, others: float) -> None:
        self._clicks, self._others = clicks, others
        self._corners = np.zeros((2, _POINTS + 1))  # clicks and other rows above a threshold
        self._bins = np.zeros((3, _CALIBRATION_BINS))  # weight, predicted and observed clicks

    def add(self, at: Levels) -> None:
        found, mistaken = at.clicks_above + at.clicks, at.others_above + at.others
        # Spaced along the curve and not by rows, or rare clicks would get few points.
        places = ((found / self._clicks + mistaken / self._others) * _POINTS / 2).astype(int)
        last = np.flatnonzero(np.diff(places, append=-1))
        self._corners[:, places[last].clip(max=_POINTS)] = found[last], mistaken[last]

        shares = (at.beating_clicks + at.beating_others) / (self._clicks + self._others)
        bins = (shares * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
        weights = at.clicks + at.others
        for sums, values in zip(self._bins, (weights, weights * at.scores, at.clicks), strict=True):
            sums += np.bincount(bins, values, _CALIBRATION_BINS)

    def calibration_error(self) -> float:
        weights, predicted, observed = self._bins
        return float(np.abs(predicted - observed).sum() / weights.sum())

    def points(self) -> Json:
        found, mistaken = self._corners[:, self._corners.any(axis=0)]
        weights, predicted, observed = self._bins[:, self._bins[0] > 0][:, ::-1]
        recall = found / self._clicks
        pairs = {
            "roc": ([0, *mistaken / self._others], [0, *recall]),
            "precision_recall": (recall, found / (found + mistaken)),
            "calibration": (predicted / weights, observed / weights),
        }
        return {
            name: [[float(f"{value:.5g}") for value in point] for point in zip(*axes, strict=True)]
            for name, axes in pairs.items()
        }
