"""Sharing a step's rows between threads, each of which takes a block through all layers."""

import math
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController

from ctrflow.models.kernels.threads import equal_shares
from ctrflow.schema.tasks.binary import Binary
from ctrflow.schema.tasks.regression import Regression
from ctrflow.schema.tasks.spec import TaskSpec

ROWS_PER_BLOCK = 512
_LEAST_ROWS_PER_THREAD = 128
# Each block has gradients of its own for all layers, and one thread adds them up.
_MOST_THREADS, _MOST_BLOCKS_PER_THREAD = 8, 4


class InBlocks:
    def __init__(self, pools: ThreadpoolController, threads: int) -> None:
        self._pools, self.threads = pools, threads

    def without_pools(self) -> AbstractContextManager[Any]:
        """Threads of BLAS and OpenMP spin after their work, on the cores that the kernel needs."""
        limits: AbstractContextManager[Any] = self._pools.limit(limits=1)
        return limits

    def blocks(self, rows: int) -> list[slice]:
        each = min(math.ceil(rows / self.threads / ROWS_PER_BLOCK), _MOST_BLOCKS_PER_THREAD)
        return equal_shares(rows, min(self.threads * each, rows))


def suit(task: TaskSpec, rows: int, threads: int) -> bool:
    """With many cores, or few rows for each, a framework does better to divide each product."""
    most = min(max(rows // _LEAST_ROWS_PER_THREAD, 1), _MOST_THREADS)
    return type(task) in (Binary, Regression) and threads <= most
