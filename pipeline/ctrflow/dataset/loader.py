"""Streaming batches from encoded data, read ahead on a thread.

Rows are decoded in windows of whole chunks. Several ranks take the windows in turns, and send each
other their shares. So a row is decoded once, and a batch has the same rows for any number of ranks.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import TypeVar

import numpy as np

from ctrflow import keyed
from ctrflow.dataset.encoded import CHUNK_ROWS, Split
from ctrflow.dataset.ranks import OneRank, Ranks, from_bytes, to_bytes
from ctrflow.schema.batch import Batch, Share
from ctrflow.transform.texts import Array

_CHUNKS_PER_WINDOW = 2
_ALONE = OneRank()
_Item = TypeVar("_Item")


def in_order(split: Split, batch_size: int, ranks: Ranks = _ALONE) -> Iterator[Batch]:
    starts = range(0, split.rows, CHUNK_ROWS)
    windows = (
        _Window([index], start, range(start, min(start + CHUNK_ROWS, split.rows)))
        for index, start in enumerate(starts)
    )
    return _Reader(split, split.rows, batch_size, ranks).batches(windows)


def repeated(
    split: Split,
    batch_size: int,
    seed: int,
    skip: int,
    ranks: Ranks = _ALONE,
    *,
    drop_last: bool = False,
) -> Iterator[Batch]:
    """One shuffled epoch after another, without the first `skip` batches, which are not read.

    The order follows from the seed and the epoch, not from the files' sizes. The ETL has already
    mixed rows over the whole split. Each epoch draws a new order of chunks, and a new order of rows
    within each few chunks.

    A share's weights make the mean of the ranks' mean losses the whole batch's.
    """
    per_epoch = batches_per_epoch(split.rows, batch_size, drop_last=drop_last)
    first, skip = divmod(skip, per_epoch)
    rows = min(per_epoch * batch_size, split.rows)
    windows = chain.from_iterable(
        _windows(split, seed, epoch, range(skip * batch_size if epoch == first else 0, rows))
        for epoch in count(first)
    )
    for batch in _Reader(split, rows, batch_size, ranks).batches(windows):
        yield _without_fillers_weight(batch, ranks.shares)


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


@dataclass(frozen=True)
class _Window:
    chunks: list[int]
    first: int  # the place of its first row in the epoch
    wanted: range  # of such places
    shuffle_key: int | None = None


def _windows(split: Split, seed: int, epoch: int, wanted: range) -> Iterator[_Window]:
    order = keyed.generator(seed, "chunks", epoch).permutation(_chunk_count(split)).tolist()
    first = 0
    for start in range(0, len(order), _CHUNKS_PER_WINDOW):
        chunks = order[start : start + _CHUNKS_PER_WINDOW]
        end = first + sum(min(CHUNK_ROWS, split.rows - index * CHUNK_ROWS) for index in chunks)
        if own := range(max(first, wanted.start), min(end, wanted.stop)):
            yield _Window(chunks, first, own, keyed.key(seed, "rows", epoch, start))
        first = end


@dataclass(frozen=True)
class _Reader:
    split: Split
    rows: int  # of an epoch
    batch_size: int
    ranks: Ranks

    def batches(self, windows: Iterator[_Window]) -> Iterator[Batch]:
        """All ranks take a window at the same batch, even one that has none of its rows."""
        shares, held = self.ranks.shares, _Queue()
        for window, own in self._delivered(windows):
            held.put(own)
            first = window.wanted.start - window.wanted.start % self.batch_size
            for start in range(first, window.wanted.stop, self.batch_size):
                rows = min(self.batch_size, self.rows - start)
                if start + rows <= window.wanted.stop:
                    batch = held.take(each := -(-rows // shares))
                    share = Share(self.ranks.rank * each, rows) if shares > 1 else None
                    yield replace(batch, share=share) if share else batch

    def _delivered(self, windows: Iterator[_Window]) -> Iterator[tuple[_Window, Batch]]:
        """Each window, with this rank's rows of it. Only the caller's thread talks to others."""
        rank, size = self.ranks.rank, self.ranks.size
        if size == 1:
            yield from _read_ahead((own, self._decode(own)[0]) for own in windows)
            return
        turns = iter(lambda: list(islice(windows, size)), [])
        empty = self.split.read(0, 0)
        for turn, own, parts in _read_ahead(self._prepare(turn, empty) for turn in turns):
            received = enumerate(self.ranks.exchange(parts))
            for window, (sender, data) in zip(turn, received, strict=False):
                yield window, own if sender == rank else from_bytes(data, empty)

    def _prepare(
        self, turn: list[_Window], empty: Batch
    ) -> tuple[list[_Window], Batch, list[bytes]]:
        """The windows, this rank's rows of the one that it decodes, and the others' rows of it."""
        rank, shares = self.ranks.rank, self.ranks.shares
        if rank >= len(turn):
            return turn, empty, [b""] * shares
        parts = self._decode(turn[rank])
        kept = parts[rank % shares]
        return turn, kept, [b"" if own is kept and shares > 1 else to_bytes(own) for own in parts]

    def _decode(self, window: _Window) -> list[Batch]:
        """By share."""
        rows = Batch.concatenate([_chunk(self.split, index) for index in window.chunks])
        places = self._places(window)
        if window.shuffle_key is not None:
            order = np.random.default_rng(window.shuffle_key).permutation(len(rows))
            places = [order[own] for own in places]
        return [rows.take(own) for own in places]

    def _places(self, window: _Window) -> list[Array | slice]:
        """Of each share's rows, within the window."""
        wanted, size, shares = window.wanted, self.batch_size, self.ranks.shares
        if shares == 1:
            return [slice(wanted.start - window.first, wanted.stop - window.first)]
        starts = np.arange(wanted.start - wanted.start % size, wanted.stop, size)[:, None]
        rows = np.minimum(size, self.rows - starts)
        each = -(-rows // shares)
        within, found = np.arange(each.max()), list[Array | slice]()
        for share in range(shares):
            places = (starts + np.minimum(share * each + within, rows - 1))[within < each]
            found.append(places[(places >= wanted.start) & (places < wanted.stop)] - window.first)
        return found


class _Queue:
    """Of rows."""

    def __init__(self) -> None:
        self._pieces, self._taken = deque[Batch](), 0

    def put(self, rows: Batch) -> None:
        self._pieces.append(rows)

    def take(self, rows: int) -> Batch:
        parts = []
        while rows:
            parts.append(self._pieces[0].take(slice(self._taken, self._taken + rows)))
            rows, self._taken = rows - len(parts[-1]), self._taken + len(parts[-1])
            if self._taken == len(self._pieces[0]):
                self._pieces.popleft()
                self._taken = 0
        return Batch.concatenate(parts)


def _without_fillers_weight(batch: Batch, shares: int) -> Batch:
    if (filled := len(batch) * shares) == batch.whole_rows:
        return batch
    weights = (np.arange(len(batch)) < batch.real_rows) * np.float32(filled / batch.whole_rows)
    return replace(batch, weights=weights if batch.weights is None else weights * batch.weights)


def _chunk_count(split: Split) -> int:
    return -(-split.rows // CHUNK_ROWS)


def _chunk(split: Split, index: int) -> Batch:
    return split.read(index * CHUNK_ROWS, min((index + 1) * CHUNK_ROWS, split.rows))


def _read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    def fetch() -> _Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1, thread_name_prefix="ctrflow-loader") as thread:
        upcoming = thread.submit(fetch)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(fetch)
            yield item
