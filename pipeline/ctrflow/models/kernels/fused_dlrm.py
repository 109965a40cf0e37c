"""A plain DLRM's loss and gradients on a CPU, in NumPy arrays, for either backend."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ctrflow.models.kernels.backpropagation import backpropagate
from ctrflow.models.kernels.blocks import InBlocks
from ctrflow.models.kernels.threads import run_all
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array


class Gradients(NamedTuple):
    loss: np.float32
    by_parameters: Array
    by_vectors: Array


class FusedDlrm(InBlocks):
    def __init__(self, bottom: list[int], top: list[int], task: TaskSpec, threads: int) -> None:
        shapes = [pair[::-1] for widths in (bottom, [*top, 1]) for pair in pairwise(widths)]
        self._layout = np.array(shapes), len(bottom) - 1, task.is_binary
        # Loading the kernel loads its BLAS, which the controller can only find afterwards.
        rows, none = np.empty((0, 1), np.float32), np.empty(0, np.float32)
        backpropagate(none, self._layout[0][:0], 0, True, rows, rows, none, none, rows, none)
        super().__init__(ThreadpoolController(), threads)

    def run(
        self, parameters: Array, dense: Array, vectors: Array, targets: Array, weights: Array | None
    ) -> Gradients:
        """`parameters` has each layer's weight and then its bias, end to end."""
        rows, blocks = len(dense), self.blocks(len(dense))
        shares = np.full(rows, 1 / rows, np.float32) if weights is None else weights / rows
        parameters, *by_row = (
            np.require(own, np.float32, ["C", "W"])
            for own in (parameters, dense, vectors, targets, shares)
        )
        by_row.append(np.empty_like(by_row[1]))
        by_block = np.empty((len(blocks), len(parameters)), np.float32)
        kernel = partial(backpropagate, parameters, *self._layout)
        calls = [
            partial(kernel, *(array[block] for array in by_row), own)
            for block, own in zip(blocks, by_block, strict=True)
        ]
        with self.without_pools():
            losses = run_all(calls, self.threads)
        with np.errstate(all="ignore"):  # the loop reports a loss that is not finite
            return Gradients(np.float32(sum(losses)), by_block.sum(0), by_row[-1])
