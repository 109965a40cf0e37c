"""A plain DLRM's loss and gradients on a CPU, in NumPy arrays, for either backend."""

import math
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ctrflow.models.kernels.backpropagation import backpropagate
from ctrflow.models.kernels.threads import equal_shares, run_all
from ctrflow.schema.tasks.binary import Binary
from ctrflow.schema.tasks.regression import Regression
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

_LEAST_ROWS_PER_THREAD = 128
_USUAL_ROWS_PER_BLOCK = 512
# Each block has gradients of its own for all layers, and one thread adds them up.
_MOST_THREADS, _MOST_BLOCKS_PER_THREAD = 8, 4


class Gradients(NamedTuple):
    loss: np.float32
    by_parameters: Array
    by_vectors: Array


class FusedDlrm:
    def __init__(self, bottom: list[int], top: list[int], task: TaskSpec, threads: int) -> None:
        shapes = [pair[::-1] for widths in (bottom, [*top, 1]) for pair in pairwise(widths)]
        self._layout = np.array(shapes), len(bottom) - 1, task.is_binary
        self._threads = threads
        # Loading the kernel loads its BLAS, which the controller can only find afterwards.
        rows, none = np.empty((0, 1), np.float32), np.empty(0, np.float32)
        backpropagate(none, self._layout[0][:0], 0, True, rows, rows, none, none, rows, none)
        self._pools = ThreadpoolController()

    def without_pools(self) -> AbstractContextManager[Any]:
        """Threads of BLAS and OpenMP spin after their work, on the cores that the kernel needs."""
        limits: AbstractContextManager[Any] = self._pools.limit(limits=1)
        return limits

    def run(
        self, parameters: Array, dense: Array, vectors: Array, targets: Array, weights: Array | None
    ) -> Gradients:
        """`parameters` has each layer's weight and then its bias, end to end."""
        rows, threads = len(dense), self._threads
        shares = np.full(rows, 1 / rows, np.float32) if weights is None else weights / rows
        parameters, *by_row = (
            np.require(own, np.float32, ["C", "W"])
            for own in (parameters, dense, vectors, targets, shares)
        )
        by_row.append(np.empty_like(by_row[1]))
        each = min(math.ceil(rows / threads / _USUAL_ROWS_PER_BLOCK), _MOST_BLOCKS_PER_THREAD)
        blocks = equal_shares(rows, min(threads * each, rows))
        by_block = np.empty((len(blocks), len(parameters)), np.float32)
        kernel = partial(backpropagate, parameters, *self._layout)
        calls = [
            partial(kernel, *(array[block] for array in by_row), own)
            for block, own in zip(blocks, by_block, strict=True)
        ]
        with self.without_pools():
            losses = run_all(calls, threads)
        with np.errstate(all="ignore"):  # the loop reports a loss that is not finite
            return Gradients(np.float32(sum(losses)), by_block.sum(0), by_row[-1])


def if_quicker(
    bottom: list[int], top: list[int], task: TaskSpec, rows: int, threads: int
) -> FusedDlrm | None:
    """With many cores, or few rows for each, a framework does better to divide each product."""
    has_loss = type(task) in (Binary, Regression)
    if has_loss and threads <= min(max(rows // _LEAST_ROWS_PER_THREAD, 1), _MOST_THREADS):
        return FusedDlrm(bottom, top, task, threads)
    return None
