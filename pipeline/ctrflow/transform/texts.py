"""Many short strings in two flat arrays, hashed and compared without a Python loop over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

HASH_NAME = "splitmix-words-v1"
WORD = 8
_LONG_BYTES, _FEW = 1 << 10, 32
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(WORD + 1)], np.uint64)


def mix(values: Array) -> Array:
    """SplitMix64's finaliser: a bijection on uint64 that spreads each bit over all."""
    mixed: Array = values ^ (values >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def load_array(path: Path) -> Array:
    """Memory-map a .npy file, as a plain array: NumPy's memmap class slows each operation."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


@dataclass(frozen=True)
class Texts:
    """String i is `data[offsets[i]:offsets[i + 1]]`, in UTF-8.

    `data` has eight spare bytes at its end, so that a whole word can be read at any offset.
    """

    offsets: Array
    data: Array

    @classmethod
    def of(cls, values: Sequence[bytes]) -> "Texts":
        offsets = np.zeros(len(values) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
        return cls(offsets, np.frombuffer(b"".join(values) + bytes(WORD), np.uint8))

    @classmethod
    def of_columns(cls, columns: Sequence[Sequence[bytes]]) -> "Texts":
        """End to end. Finding NULs between the texts is quicker than taking each one's length."""
        joined = b"\0".join([b"", *(b"\0".join(own) for own in columns if len(own)), b""])
        borders = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
        if len(borders) != 1 + sum(map(len, columns)):  # a text has one too
            return cls.of([text for own in columns for text in own])
        data = np.frombuffer(joined.translate(None, b"\0") + bytes(WORD), np.uint8)
        return cls(borders - np.arange(len(borders)), data)

    @classmethod
    def load(cls, folder: Path) -> "Texts":
        return cls(load_array(folder / "offsets.npy"), load_array(folder / "text.npy"))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "offsets.npy", self.offsets)
        np.save(folder / "text.npy", self.data)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]].tobytes()

    def part(self, start: int, stop: int) -> "Texts":
        return Texts(self.offsets[start : stop + 1], self.data)

    def take(self, indices: Array) -> list[bytes]:
        starts, stops = self.offsets[indices].tolist(), self.offsets[indices + 1].tolist()
        data = self.data.data
        return [data[start:stop].tobytes() for start, stop in zip(starts, stops, strict=True)]

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def hashes(self, indices: Array | None = None) -> Array:
        """h = (length + 1) * golden, then h = mix(h ^ word) for each little-endian word."""
        starts = self.offsets[:-1] if indices is None else self.offsets[indices]
        lengths = self.lengths if indices is None else self.offsets[indices + 1] - starts
        hashes = (lengths + 1).astype(np.uint64) * GOLDEN
        # Each word takes a round of NumPy calls, which only many strings repay.
        longest = np.flatnonzero(lengths > _LONG_BYTES)
        if len(longest):
            longest = longest[np.argsort(lengths[longest])[-_FEW:]]
            lengths[longest] = 0
        for rows, at, mask in _word_steps(lengths):
            hashes[rows] = mix(hashes[rows] ^ (self.words[starts[rows] + at] & mask))
        for index in longest.tolist():
            hashes[index] = _hash_one(self[index if indices is None else indices[index]])
        return hashes

    def equal(self, indices: Array, other: "Texts", other_indices: Array) -> Array:
        """Whether each chosen string equals its counterpart."""
        starts, other_starts = self.offsets[indices], other.offsets[other_indices]
        lengths = self.offsets[indices + 1] - starts
        same: Array = lengths == other.offsets[other_indices + 1] - other_starts
        for rows, at, mask in _word_steps(lengths * same):
            difference = self.words[starts[rows] + at] ^ other.words[other_starts[rows] + at]
            same[rows] &= (difference & mask) == 0
        return same

    @property
    def words(self) -> Array:
        return words_of(self.data)


def _hash_one(text: bytes) -> int:
    """As `Texts.hashes`, in Python's integers."""
    mask = (1 << 64) - 1
    state = (len(text) + 1) * int(GOLDEN) & mask
    for word in np.frombuffer(text + bytes(-len(text) % WORD), "<u8").tolist():
        state ^= word
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
        state = (state ^ state >> 27) * 0x94D049BB133111EB & mask
        state ^= state >> 31
    return state


def words_of(data: Array) -> Array:
    """The eight bytes that start at each offset."""
    return np.ndarray((len(data) - WORD + 1,), "<u8", data.data, strides=(1,))


def _word_steps(lengths: Array) -> Iterator[tuple[Any, int, Array]]:
    """For each word position: the strings that reach it, and the mask of their bytes in it."""
    yield slice(None), 0, FIRST_BYTES[np.minimum(lengths, WORD)]
    at, rows = WORD, np.flatnonzero(lengths > WORD)
    while len(rows):
        left = lengths[rows] - at
        yield rows, at, FIRST_BYTES[np.minimum(left, WORD)]
        at, rows = at + WORD, rows[left > WORD]
