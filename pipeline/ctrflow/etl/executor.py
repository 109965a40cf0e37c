"""Running the ETL's tasks on Dask: on local threads, or on the user's cluster.

Threads suffice on one machine, since Arrow and NumPy release the GIL. Tasks exchange data through
files and return only small summaries, so any of them can be run again.

Dask is imported late, since an environment that only trains has none, and still plans.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ctrflow import progress
from ctrflow.config import EtlConfig
from ctrflow.errors import UserError
from ctrflow.readers import kernels

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_IDLE_PROCESS_BYTES = 280 << 20  # Python, with Arrow, Dask and MLflow imported
_LEAST_THREAD_BYTES = 128 << 20
_VOCABULARY_BYTES = 128 << 20  # left free for the pages of mapped vocabularies
_ROOMY_BYTES = 2 << 30  # from here on, a task reuses the pages of the one before
_PEAK_PER_INPUT_BYTE = 24  # with a margin; short cells take the most
_SMALLEST_PARTITION = 2 << 20
_LARGEST_WITHOUT_KERNELS = 5 << 20
_LARGEST_PARTITION = 64 << 20
# Results are looked at between waves, so that an error in one stops the run early.
_WAVE_PER_THREAD = 16
_CONNECT_SECONDS = 15


class Executor:
    def __init__(self, config: EtlConfig, client: Any = None) -> None:
        from dask.system import CPU_COUNT

        usable = config.memory_limit - _IDLE_PROCESS_BYTES
        affordable = max(usable // _LEAST_THREAD_BYTES, 1)
        if (config.workers or 0) > affordable:
            progress.warn(f"etl.memory_limit has room for {affordable} of the etl.workers.")
        self._client = client
        self._is_tight = bool(client) or config.memory_limit < _ROOMY_BYTES
        self._threads = 1 if client else min(config.workers or CPU_COUNT, affordable)
        self.task_bytes = (
            max((usable - _VOCABULARY_BYTES) // self._threads, _LEAST_THREAD_BYTES // 2) // 2
        )
        self.partition_size = config.partition_size or _partition_size(usable, self._threads)

    def map(
        self, label: str, task: Callable[[_Item], _Result], items: Sequence[_Item]
    ) -> list[_Result]:
        return list(self.stream(label, task, items))

    def stream(
        self, label: str, task: Callable[[_Item], _Result], items: Sequence[_Item]
    ) -> Generator[_Result, None, None]:
        """The results, in the items' order."""
        calls = [partial(_run, task, item, frees_memory=self._is_tight) for item in items]
        with progress.track(f"etl: {label}", len(calls)) as advance:
            if self._client:
                yield from self._on_cluster(calls, advance)
            else:
                yield from _on_threads(calls, self._threads, advance)
        pa.default_memory_pool().release_unused()

    def _on_cluster(self, calls: list[Any], advance: progress.Advance) -> Iterator[Any]:
        from dask.delayed import delayed

        futures = self._client.compute([delayed(call, pure=False)() for call in calls])
        try:
            for future in futures:
                yield future.result()
                advance()
        finally:
            self._client.cancel(futures)


def vocabulary_room(config: EtlConfig) -> int | None:
    """What a tight limit allows the pages of vocabularies. A roomy one lets them all stay."""
    return _VOCABULARY_BYTES if config.memory_limit < _ROOMY_BYTES else None


def _partition_size(usable: int, threads: int) -> int:
    def fitting(reserved: int) -> int:
        return (usable - _VOCABULARY_BYTES - reserved) // threads // _PEAK_PER_INPUT_BYTE

    if kernels.are_worth_loading(size := fitting(kernels.MEMORY_BYTES)):
        return min(size, _LARGEST_PARTITION)
    return min(max(fitting(0), _SMALLEST_PARTITION), _LARGEST_WITHOUT_KERNELS)


def _on_threads(calls: list[Any], threads: int, advance: progress.Advance) -> Iterator[Any]:
    from dask.callbacks import Callback
    from dask.threaded import get as compute_on_threads

    wave = threads * _WAVE_PER_THREAD
    counting = Callback(posttask=lambda *_: advance())
    with ThreadPoolExecutor(threads, thread_name_prefix="ctrflow-etl") as pool:
        for start in range(0, len(calls), wave):
            graph = {("task", at): (call,) for at, call in enumerate(calls[start : start + wave])}
            yield from compute_on_threads(
                graph, list(graph), pool=pool, callbacks=[counting._callback]
            )


def _run(task: Callable[[_Item], _Result], item: _Item, *, frees_memory: bool) -> _Result:
    try:
        return task(item)
    finally:
        if frees_memory:
            pa.default_memory_pool().release_unused()


@contextmanager
def open_executor(config: EtlConfig) -> Iterator[Executor]:
    if not config.scheduler:
        yield Executor(config)
        return
    from distributed import Client

    try:
        client = Client(config.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"etl.scheduler: no Dask scheduler answers at {config.scheduler} ({error}). Start it, "
            "or remove the setting to run on this machine."
        ) from error
    with client:
        if not client.nthreads():
            progress.say(f"etl: waiting for a worker to join {config.scheduler}")
        yield Executor(config, client)
