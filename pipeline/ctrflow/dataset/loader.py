"""Streaming batches from encoded data, read ahead on a thread."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import TypeVar

import numpy as np

from ctrflow import keyed
from ctrflow.dataset.encoded import CHUNK_ROWS, Split
from ctrflow.schema.batch import Batch

_CHUNKS_PER_WINDOW = 2
_Item = TypeVar("_Item")


def in_order(split: Split, batch_size: int) -> Iterator[Batch]:
    chunks = (_chunk(split, index) for index in range(_chunk_count(split)))
    return _cut(_read_ahead(chunks), batch_size)


def shuffled(
    split: Split, batch_size: int, seed: int, epoch: int, skip: int = 0
) -> Iterator[Batch]:
    """Every row once, but for the first `skip` batches, which are not read.

    The order follows from the seed and the epoch, not from the files' sizes. The ETL has already
    mixed rows over the whole split. Each epoch draws a new order of chunks, and a new order of rows
    within each few chunks.
    """
    return _cut(_read_ahead(_windows(split, seed, epoch, skip * batch_size)), batch_size)


def repeated(
    split: Split, batch_size: int, seed: int, skip: int, *, drop_last: bool = False
) -> Iterator[Batch]:
    """One shuffled epoch after another, without the first `skip` batches."""
    per_epoch = batches_per_epoch(split.rows, batch_size, drop_last=drop_last)
    first, skip = divmod(skip, per_epoch)
    for epoch in count(first):
        yield from islice(shuffled(split, batch_size, seed, epoch, skip), per_epoch - skip)
        skip = 0


def spread_chunks(split: Split, most: int) -> Iterator[Batch]:
    """All chunks, or `most` from evenly spaced places, since a user's own may be unshuffled."""
    total = _chunk_count(split)
    return (_chunk(split, at * total // min(most, total)) for at in range(min(most, total)))


def batches_per_epoch(rows: int, batch_size: int, *, drop_last: bool) -> int:
    """Fewer rows than a batch are never dropped, or nothing would be left."""
    return max(rows // batch_size, 1) if drop_last else -(-rows // batch_size)


class SampledSplit:
    """Rows of a split, held in memory."""

    def __init__(self, rows: Batch) -> None:
        self._batch, self.rows = rows, len(rows)

    @classmethod
    def of(cls, split: Split, batches: int, batch_size: int) -> Split:
        """Batches from evenly spaced places, since held-out rows are in their input's order."""
        if batches * batch_size >= split.rows:
            return split
        starts = [at * split.rows // batches for at in range(batches)]
        # Taking by position copies, and so lets go of the rest of each row group.
        parts = [split.read(at, at + batch_size).take(np.arange(batch_size)) for at in starts]
        return cls(Batch.concatenate(parts))

    def read(self, start: int, stop: int) -> Batch:
        return self._batch.take(slice(start, stop))


def _windows(split: Split, seed: int, epoch: int, skip_rows: int) -> Iterator[Batch]:
    order = keyed.generator(seed, "chunks", epoch).permutation(_chunk_count(split)).tolist()
    for start in range(0, len(order), _CHUNKS_PER_WINDOW):
        chunks = order[start : start + _CHUNKS_PER_WINDOW]
        rows = sum(min(CHUNK_ROWS, split.rows - index * CHUNK_ROWS) for index in chunks)
        if skip_rows < rows:
            window = Batch.concatenate([_chunk(split, index) for index in chunks])
            places = keyed.generator(seed, "rows", epoch, start).permutation(rows)
            yield window.take(places[skip_rows:])
        skip_rows = max(skip_rows - rows, 0)


def _chunk_count(split: Split) -> int:
    return -(-split.rows // CHUNK_ROWS)


def _chunk(split: Split, index: int) -> Batch:
    return split.read(index * CHUNK_ROWS, min((index + 1) * CHUNK_ROWS, split.rows))


def _cut(windows: Iterable[Batch], size: int) -> Iterator[Batch]:
    held: list[Batch] = []
    for window in windows:
        start = 0
        while start < len(window):
            needed = size - sum(map(len, held))
            held.append(window.take(slice(start, start + needed)))
            start += needed
            if len(held[-1]) == needed:
                yield Batch.concatenate(held)
                held = []
    if held:
        yield Batch.concatenate(held)


def _read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    def fetch() -> _Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1, thread_name_prefix="ctrflow-loader") as thread:
        upcoming = thread.submit(fetch)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(fetch)
            yield item
