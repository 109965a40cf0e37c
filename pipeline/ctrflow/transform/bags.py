"""Lists of ids, one for each row, and the matrices in which the ONNX model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .ids import PADDING_ID
from .texts import Array

ID_BITS = 40
_CELLS_PER_ITEM, _FEW_CELLS = 4, 4096


@dataclass(frozen=True)
class Bags:
    """Row i has the ids `ids[offsets[i]:offsets[i + 1]]`, at least one."""

    ids: Array
    offsets: Array

    @classmethod
    def of(cls, ids: Array, lengths: Array) -> "Bags":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(ids, offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["Bags"]) -> "Bags":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.of(np.concatenate([part.ids for part in parts]), lengths)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Array | slice) -> "Bags":
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        offsets = Bags.of(self.ids, lengths).offsets
        positions = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Bags(self.ids[positions], offsets)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def is_cheap_to_pad(self) -> bool:
        cells = len(self) * int(self.lengths.max(initial=1))
        return cells <= _CELLS_PER_ITEM * len(self.ids) + _FEW_CELLS

    def padded(self) -> Array:
        """Each item in its own row. That is all that the ONNX models of release 1 take."""
        lengths = self.lengths
        matrix = np.full((len(lengths), lengths.max(initial=1)), PADDING_ID, np.int64)
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = self.ids
        return matrix

    def packed(self) -> Array:
        """A matrix whose size follows the items, however long the longest list is.

        Triton batches along the first dimension, so it has one row for each list. But an item may
        stand in another row than its own: its bits from `ID_BITS` up say how many rows further on
        that is. Being relative, this stays true when Triton joins requests.
        """
        if self.is_cheap_to_pad:
            return self.padded()
        rows, items = len(self), len(self.ids)
        width = -(-items // rows)
        distances = np.arange(rows).repeat(self.lengths) - np.arange(items) // width
        cells = np.full(rows * width, PADDING_ID, np.int64)
        cells[:items] = self.ids + (distances << ID_BITS)
        return cells.reshape(rows, width)
