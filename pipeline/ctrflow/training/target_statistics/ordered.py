"""Ordered statistics: what a training row may know of the other rows' labels.

The rows are in the ETL's seeded order, and each sees those on one side of it. Leaving out only its
own label would give that label away, as the difference between two rows of a key.
"""

import numpy as np

from ctrflow.transform.texts import Array, mix

_PLACE_BITS = 21
MOST_ROWS = 1 << _PLACE_BITS


def ordered_counts(keys: Array, targets: Array, is_counted: Array, training_rows: int) -> Array:
    """The counted rows of each row's key, and beside them the sum of each column of `targets`.

    A training row sees the longer side, which is nearer to all rows, as a request sees them. Any
    rows after the training rows are not counted, and see them all.
    """
    places = np.uint64(MOST_ROWS - 1)
    # One plain sort is several times as fast as a stable argsort.
    packed = np.sort(mix(keys.view(np.uint64)) & ~places | np.arange(len(keys), dtype=np.uint64))
    order, groups = (packed & places).view(np.int64), packed >> np.uint64(_PLACE_BITS)
    bounds = np.concatenate([[0], np.flatnonzero(groups[1:] != groups[:-1]) + 1, [len(keys)]])
    lengths, looks_ahead = np.diff(bounds), order < training_rows // 2
    ranks = np.arange(len(keys))
    starts = np.where(looks_ahead, ranks + 1, bounds[:-1].repeat(lengths))
    stops = np.where(looks_ahead, bounds[1:].repeat(lengths), ranks)
    summed = [is_counted, *(own * is_counted for own in np.atleast_2d(targets.T))]
    counts, sums = np.empty((len(summed), len(keys)), np.float32), np.zeros(len(keys) + 1)
    for column, values in zip(counts, summed, strict=True):
        np.cumsum(values.take(order), dtype=np.float64, out=sums[1:])
        column[order] = sums.take(stops) - sums.take(starts)
    return counts.T


def totals(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct keys, and the sums of their counts."""
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.column_stack([np.bincount(places, own, len(distinct)) for own in counts.T])
