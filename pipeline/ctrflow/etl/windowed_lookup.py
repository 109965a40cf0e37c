"""`Vocabulary.find` for vocabularies that a tight memory limit has no room for.

A block's lookups fall on every page of a mapped vocabulary, and a page that was read counts as the
process's memory until it is released. So the lookups are grouped by the window of the files that
they read, and each window's pages go back to the system's cache before the next is read.
"""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ctrflow.etl import spill
from ctrflow.transform.texts import Array, Texts
from ctrflow.transform.vocabulary import Vocabulary, first_slots

_WINDOW_BYTES = 16 << 20


def mapped_bytes(vocabulary: Vocabulary) -> int:
    return (
        vocabulary.slots.nbytes + vocabulary.values.offsets.nbytes + vocabulary.values.data.nbytes
    )


def find(vocabulary: Vocabulary, texts: Texts, hashes: Array) -> Array:
    found, values = np.full(len(texts), -1, np.int64), vocabulary.values
    if not len(texts) or not len(values):
        return found
    rows, positions = map(np.concatenate, zip(*_candidates(vocabulary.slots, hashes), strict=True))
    for window in _windows(positions, len(values), values.offsets, values.data):
        same = window[texts.equal(rows[window], values, positions[window])]
        found[rows[same]] = positions[same]
    return found


def _candidates(slots: Array, hashes: Array) -> Iterator[tuple[Array, Array]]:
    """Rows, and the positions that stand between each one's first slot and the next empty one."""
    starts = first_slots(hashes, len(slots))
    for rows in _windows(starts, len(slots), slots):
        at = starts[rows]
        while len(rows):
            positions = slots[at]
            taken = positions >= 0
            rows, at = rows[taken], (at[taken] + 1) & (len(slots) - 1)
            yield rows, positions[taken]


def _windows(places: Array, length: int, *mapped: Array) -> Iterator[Array]:
    """The indices of the places in each window. It is released once the caller has read it."""
    count = 1 + sum(array.nbytes for array in mapped) // _WINDOW_BYTES
    order, bounds = spill.grouped(places.astype(np.int64) * count // length, count)
    for start, stop in bounds:
        yield order[start:stop]
        for array in mapped:
            _release(array)


def _release(array: Any) -> None:
    while isinstance(array, np.ndarray):
        array = array.base
    array.madvise(mmap.MADV_DONTNEED)
