"""Encoded rows as NumPy arrays: what every training backend consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctrflow.arrays import ragged_positions
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class Bags:
    """A multi-valued column: row i has the ids `ids[offsets[i]:offsets[i + 1]]`, at least one."""

    ids: Array
    offsets: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def take(self, rows: Array | slice) -> "Bags":
        starts = self.offsets[:-1][rows]
        positions, offsets = ragged_positions(starts, self.offsets[1:][rows] - starts)
        return Bags(self.ids[positions], offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["Bags"]) -> "Bags":
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(np.concatenate([part.ids for part in parts]), np.cumsum(lengths))


@dataclass(frozen=True)
class Batch:
    labels: Array  # float32 [rows]
    dense: Array  # float32 [rows, dense columns]
    ids: Array  # integer [rows, single-valued columns], each within its own table
    bags: tuple[Bags, ...] = ()
    weights: Array | None = None  # float32 [rows]
    row_ids: Array | None = None  # int64 [rows], for held-out rows

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> "Batch":
        def pick(values: Array) -> Array:
            return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)

        return Batch(
            pick(self.labels),
            pick(self.dense),
            pick(self.ids),
            tuple(bags.take(rows) for bags in self.bags),
            None if self.weights is None else pick(self.weights),
            None if self.row_ids is None else pick(self.row_ids),
        )

    def padded(self, rows: int) -> "Batch":
        """Filled up with copies that weigh nothing. The mean of weighted losses stays as it was."""
        if rows == len(self):
            return self
        places = np.arange(rows)
        filled = self.take(places % len(self))
        weights = (places < len(self)) * np.float32(rows / len(self))
        if filled.weights is not None:
            weights *= filled.weights
        return replace(filled, weights=weights)

    @classmethod
    def concatenate(cls, parts: Sequence["Batch"]) -> "Batch":
        def join(name: str) -> Array:
            return np.concatenate([getattr(part, name) for part in parts])

        if len(parts) == 1:
            return parts[0]
        return cls(
            join("labels"),
            join("dense"),
            join("ids"),
            tuple(map(Bags.concatenate, zip(*(part.bags for part in parts), strict=True))),
            None if parts[0].weights is None else join("weights"),
            None if parts[0].row_ids is None else join("row_ids"),
        )
