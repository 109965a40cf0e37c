"""Ordered statistics: what a training row may know of the other rows' labels.

The rows are in the ETL's seeded order, and each sees those on one side of it. Leaving out only its
own label would give that label away, as the difference between two rows of a key.
"""

import numpy as np

from ctrflow.embeddings.numba_update import distinct
from ctrflow.jit import kernel
from ctrflow.transform.texts import Array, mix


def ordered_counts(keys: Array, targets: Array, is_counted: Array, training_rows: int) -> Array:
    """The counted rows of each row's key, and beside them the sum of each column of `targets`.

    A training row sees the longer side, which is nearer to all rows, as a request sees them. Any
    rows after the training rows are not counted, and see them all.
    """
    found, places = distinct(mix(keys.view(np.uint64)).view(np.int64))
    summed = [is_counted, *(own * is_counted for own in np.atleast_2d(targets.T))]
    sums = [_one_side(own.astype(np.float32), places, len(found), training_rows) for own in summed]
    return np.stack(sums).T


@kernel()
def _one_side(values: Array, places: Array, keys: int, training_rows: int) -> Array:
    sums, seen = np.zeros(keys), np.empty_like(values)
    for row in range(len(values)):
        seen[row] = sums[np.uint64(places[row])]
        sums[np.uint64(places[row])] += values[row]
    for row in range(training_rows // 2):  # what is left of a key's sum lies ahead
        sums[np.uint64(places[row])] -= values[row]
        seen[row] = sums[np.uint64(places[row])]
    return seen


def totals(keys: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct keys in the order that they appear, and the sums of their counts."""
    found, places = distinct(keys)
    return found, np.column_stack([np.bincount(places, own, len(found)) for own in counts.T])
