"""A set of strings that finds each one's position in constant time, straight from disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .texts import Array, Texts, load_array

_EMPTY = -1
FEW_TEXTS = 80  # Python finds so many in the time of one round of NumPy calls


@dataclass(frozen=True)
class Vocabulary:
    """`slots` is an open-addressing table of positions in `values`, at most half full.

    A value's search starts at the slot that its hash's low bits name. Candidates are compared by
    their text, so two values with one hash stay apart.
    """

    values: Texts
    slots: Array

    @classmethod
    def of(cls, values: Texts) -> "Vocabulary":
        """Index distinct values."""
        slots = empty_slots(len(values))
        place(slots, values, 0)
        return cls(values, slots)

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        return cls(Texts.load(folder), load_array(folder / "slots.npy"))

    def save(self, folder: Path) -> None:
        self.values.save(folder)
        np.save(folder / "slots.npy", self.slots)

    def find(self, texts: Texts, hashes: Array) -> Array:
        """The position of each text, or -1."""
        found = np.full(len(texts), _EMPTY, np.int64)
        rows, at = np.arange(len(texts)), first_slots(hashes, len(self.slots))
        while len(rows) > FEW_TEXTS:
            candidates = self.slots[at]
            taken = candidates != _EMPTY
            rows, at, candidates = rows[taken], at[taken], candidates[taken]
            same = texts.equal(rows, self.values, candidates)
            found[rows[same]] = candidates[same]
            rows, at = rows[~same], (at[~same] + 1) & (len(self.slots) - 1)
        found[rows] = self.find_few(texts.take(rows), at.tolist())
        return found

    def find_hashes(self, hashes: Array) -> Array:
        """As `find`, for texts that are known only by their hashes."""
        found = np.full(len(hashes), _EMPTY, np.int64)
        rows, at = np.arange(len(hashes)), first_slots(hashes, len(self.slots))
        while len(rows):
            candidates = self.slots[at]
            taken = candidates != _EMPTY
            rows, at, candidates = rows[taken], at[taken], candidates[taken]
            same = self.values.hashes(candidates) == hashes[rows]
            found[rows[same]] = candidates[same]
            rows, at = rows[~same], (at[~same] + 1) & (len(self.slots) - 1)
        return found

    def find_few(self, texts: Iterable[bytes], starts: Iterable[int]) -> list[int]:
        """As `find`, one text at a time, each from its hash or its next slot."""
        slots, offsets, data = self.slots.data, self.values.offsets.data, self.values.data.data
        found, mask = [], len(slots) - 1
        for text, start in zip(texts, starts, strict=True):
            at = slots[slot := start & mask]
            while at != _EMPTY and data[offsets[at] : offsets[at + 1]].tobytes() != text:
                slot += 1
                at = slots[slot & mask]
            found.append(at)
        return found


def empty_slots(values: int) -> Array:
    return np.full(
        1 << (2 * values).bit_length(), _EMPTY, np.int32 if values < 1 << 31 else np.int64
    )


def place(slots: Array, values: Texts, first_position: int) -> None:
    """Add the next values to an index."""
    place_hashes(slots, values.hashes(), np.arange(first_position, first_position + len(values)))


def place_hashes(slots: Array, hashes: Array, positions: Array) -> None:
    at = first_slots(hashes, len(slots))
    while len(positions):
        free = slots[at] == _EMPTY
        # The last write wins, so reversed order gives frequent values the nearest slots.
        slots[at[free][::-1]] = positions[free][::-1]
        unplaced = slots[at] != positions
        positions, at = positions[unplaced], (at[unplaced] + 1) & (len(slots) - 1)


def first_slots(hashes: Array, size: int) -> Array:
    return (hashes & np.uint64(size - 1)).astype(np.int64)
