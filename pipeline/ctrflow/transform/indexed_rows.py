"""Vectors that many rows share, held once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .texts import Array


@dataclass(frozen=True)
class IndexedRows:
    """It stands for `scaling(table[indices])`, which `np.asarray` gives."""

    table: Array
    indices: Array
    scaling: Callable[[Array], Array] = np.asarray

    @classmethod
    def concatenate(cls, parts: Sequence["IndexedRows"]) -> "IndexedRows":
        """Of one table."""
        return replace(parts[0], indices=np.concatenate([part.indices for part in parts]))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Array | slice) -> "IndexedRows":
        return replace(self, indices=self.indices[rows])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.scaling(self.table.take(self.indices, 0))
