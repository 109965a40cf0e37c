"""Threads that each compute alone, so that results round alike on any number of cores."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from ctrflow.resources import usable_cores
from ctrflow.training.pytorch.threads import sharing_cores

_MOST_THREADS = 4  # each holds a key's counts for all rows


@contextmanager
def workers() -> Iterator[Executor]:
    threads = min(torch.get_num_threads(), usable_cores(), _MOST_THREADS)
    with (
        sharing_cores(1),
        threadpool_limits(1),
        ThreadPoolExecutor(threads, "ctrflow-statistics", torch.set_num_threads, (1,)) as pool,
    ):
        yield pool
