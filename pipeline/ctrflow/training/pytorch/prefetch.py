"""Preparing the next steps' inputs, and copying them to the device, on a thread."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ctrflow.embeddings.packed import Packed
from ctrflow.schema.batch import Batch

_BATCHES_AHEAD = 3


class Prefetcher:
    def __init__(self, send: Callable[[Batch], Packed]) -> None:
        self._send = send
        self._latest: tuple[Batch, Packed] | None = None

    def ahead(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        def fetch() -> tuple[Batch, Packed] | None:
            batch = next(batches, None)
            return None if batch is None else (batch, self._send(batch))

        with ThreadPoolExecutor(1, thread_name_prefix="ctrflow-prefetch") as thread:
            upcoming = deque(thread.submit(fetch) for _ in range(_BATCHES_AHEAD))
            while latest := upcoming.popleft().result():
                upcoming.append(thread.submit(fetch))
                self._latest = latest
                yield latest[0]

    def sent(self, batch: Batch) -> Packed:
        """Any other batch than the latest from `ahead` is sent now."""
        return self._latest[1] if self._latest and self._latest[0] is batch else self._send(batch)
