"""How often a key was shown and clicked before a row's period. Each measure is a dense input.

The measures have a fixed scale, since a fitted one would let later labels move earlier features.
"""

from collections.abc import Sequence

import numpy as np

from ..features import RawColumns
from ..past import SCALES, Past
from ..texts import Array
from .dense import DenseFeature

# A key's counts up to a period: for each scale, its rows and the sum of their labels.
COUNT = np.dtype(
    [("key", "<u8"), ("period", "<i8"), ("first", "<i8"), ("sums", "<f8", (len(SCALES), 2))]
)
# The keys under which all rows are counted, with their labels and with the squares of those.
LABELS, SQUARES = np.uint64(1), np.uint64(2)
MEASURES = (
    *(f"{own}_{scale}" for own in ("rows", "positives", "rate") for scale in SCALES),
    "age",
    "idle",
)
PREFIX = "past."
_PRIOR_CLICKS, _PRIOR_ROWS = 2.0, 5.0
_LOG_UNIT = 4.0


class CounterFeature(DenseFeature):
    def encode(self, raw: RawColumns) -> Array:
        return raw.numbers(self.name)


def counter_name(key: Sequence[str]) -> str:
    return PREFIX + "+".join(key)


def measure_names(key: Sequence[str]) -> list[str]:
    return [f"{counter_name(key)}.{measure}" for measure in MEASURES]


def sums_at(past: Past, counts: Array, periods: Array) -> Array:
    """[n, scales, 2]. A count of zero rows stands for a key that has not been seen."""
    idle = np.maximum(periods - counts["period"], 0)
    left = past.decays(idle) * (idle <= past.memory)[:, None]
    sums: Array = counts["sums"] * left[:, :, None]
    return sums


def baseline(labels: Array, squares: Array) -> Array:
    """[n, 2]: the mean and the deviation of all rows' labels so far, from the totals' `sums_at`."""
    rows = np.maximum(labels[:, -1, 0], 1e-30)
    mean = labels[:, -1, 1] / rows
    variance = squares[:, -1, 1] / rows - mean**2
    return np.column_stack([mean, np.sqrt(np.where(variance <= 1e-12 * mean**2, 1, variance))])


def measures(past: Past, counts: Array, periods: Array, baselines: Array) -> Array:
    """float32 [measures, n]. All are 0 for a key that has not been seen."""
    rows, positives = np.ascontiguousarray(sums_at(past, counts, periods).transpose(2, 1, 0))
    expected = rows * baselines[:, 0]
    if past.is_binary:  # the log of the odds' ratio to all rows', shrunk where clicks are few
        clicks = (positives + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS)
        others = (rows - positives + _PRIOR_CLICKS) / (rows - expected + _PRIOR_CLICKS)
        rates = np.log(clicks / others)
    else:
        rates = (positives - expected) / (rows + _PRIOR_ROWS) / baselines[:, 1]
    spans = [(periods - counts[own] + 1) * (rows[-1] > 0) for own in ("first", "period")]
    sizes = np.concatenate([rows, positives, spans], dtype=np.float32)
    logs = np.copysign(np.log1p(np.abs(sizes)), sizes) / np.float32(_LOG_UNIT)
    return np.concatenate([logs[:-2], rates, logs[-2:]], dtype=np.float32)
