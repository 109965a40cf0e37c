"""The default model's loops over rows. A field is a vector whose last column is its wide weight.

`AutoFM` under autograd must equal what `fused_autofm` makes of them.
"""

import numpy as np

from ctrflow.jit import kernel
from ctrflow.transform.texts import Array

_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
_SUMS_IN_ANY_ORDER = {"reassoc", "contract"}


@kernel()
def ramps_and_bins(
    values: Array, height: np.float32, starts: Array, slopes: Array, means: Array, edges: Array
) -> tuple[Array, Array]:
    """From [columns, rows] to [columns, ramps + 1, rows], and each value's bin."""
    (columns, rows), ramps = values.shape, starts.shape[1]
    inputs = np.empty((columns, ramps + 1, rows), np.float32)
    bins = np.zeros((columns, rows), np.uint32)
    for at in range(columns):
        own, found, limits = values[at], bins[at], edges[at]
        for i in range(ramps):
            start, slope, mean, ramp = starts[at, i], slopes[at, i], means[at, i], inputs[at, i]
            for row in range(rows):
                ramp[row] = (min(max((own[row] - start) * slope, _ZERO), _ONE) - mean) * height
        for row in range(rows):
            inputs[at, ramps, row] = own[row]
        step = np.uint32(len(limits) // 2)
        while step:  # a binary search of all rows in turn, so that no load waits for the last
            for row in range(rows):
                found[row] += step * (own[row] > limits[np.uint32(found[row] + step - 1)])
            step = np.uint32(step // 2)
    return inputs, bins


@kernel()
def add_bins(weights: Array, bins: Array, fields: Array) -> None:
    for row in range(len(fields)):
        for at in range(len(bins)):
            fields[row, at, -1] += weights[at, bins[at, row]]


@kernel()
def sum_by_bin(by_outputs: Array, bins: Array, by_weights: Array) -> None:
    by_weights[:] = 0
    for at in range(len(bins)):
        for row in range(len(by_outputs)):
            by_weights[at, bins[at, row]] += by_outputs[row]


@kernel(fastmath=_SUMS_IN_ANY_ORDER)
def interact(fields: Array, start: int, inputs: Array, sums: Array, squares: Array) -> None:
    """Add the fields to `sums`, and their factors' squares to `squares`.

    The factors are also copied to the MLP's `inputs`, from the column `start` on.
    """
    rows, count, width = fields.shape
    for row in range(rows):
        total, own_sums, own_inputs = _ZERO, sums[row], inputs[row, start:]
        for at in range(count):
            first = np.uint64(at * (width - 1))
            for i in range(np.uint64(width - 1)):
                value = fields[row, at, i]
                own_sums[i] += value
                own_inputs[first + i] = value
            own_sums[-1] += fields[row, at, -1]
        for i in range(count * (width - 1)):
            total += own_inputs[i] * own_inputs[i]
        squares[row] += total


@kernel(fastmath=_SUMS_IN_ANY_ORDER)
def interaction_gradients(
    fields: Array,
    start: int,
    by_inputs: Array,
    sums: Array,
    by_outputs: Array,
    decays: Array,
    by_fields: Array,
) -> None:
    """`decays` is [rows, fields]: what each factor adds to its own gradient, for its penalty."""
    rows, count, width = fields.shape
    for row in range(rows):
        slope, own_sums, by_own = by_outputs[row], sums[row], by_inputs[row, start:]
        for at in range(count):
            first, own_slope = np.uint64(at * (width - 1)), decays[row, at] - slope
            for i in range(np.uint64(width - 1)):
                through_pairs = slope * own_sums[i] + own_slope * fields[row, at, i]
                by_fields[row, at, i] = by_own[first + i] + through_pairs
            by_fields[row, at, -1] = slope


@kernel(error_model="numpy")
def penalise_wides(
    fields: Array,
    counts: Array,
    shares: Array,
    precisions: Array,
    curvature: np.float32,
    by_fields: Array,
    by_strictness: Array,
) -> None:
    """Add the gradients of the looked-up wide weights' penalty, and of its Laplace term."""
    for row in range(len(fields)):
        for at in range(len(precisions)):
            weight, evidence = fields[row, at, -1], curvature * counts[row, at]
            share, pull = shares[row] / counts[row, at], precisions[at] * weight
            by_fields[row, at, -1] += share * pull
            fitted = evidence / (evidence + precisions[at])
            by_strictness[at] += _HALF * share * (pull * weight - fitted)
