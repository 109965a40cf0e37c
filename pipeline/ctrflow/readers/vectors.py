"""Lists of floats, from Arrow's lists or from text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_numpy
from ctrflow.transform.bags import Bags
from ctrflow.transform.kinds.vector import parse_vector
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class Floats:
    """Each row's numbers, end to end. A missing vector has none."""

    values: Array
    lengths: Array
    is_unreadable: Array

    @classmethod
    def of_lists(cls, lists: pa.Array) -> "Floats":
        """Of numbers."""
        with np.errstate(over="ignore"):
            values = to_numpy(lists.flatten()).astype(np.float32, copy=False)
        lengths = to_numpy(pc.list_value_length(lists).fill_null(0))
        return cls(values, lengths, np.zeros(len(lists), bool))

    @classmethod
    def of_texts(cls, column: pa.DictionaryArray) -> "Floats":
        """Each distinct text is parsed once."""
        parts, is_unreadable = [], np.zeros(len(column.dictionary), bool)
        for at, text in enumerate(column.dictionary.to_pylist()):
            try:
                own = parse_vector(text)
            except ValueError:
                own, is_unreadable[at] = np.empty(0, np.float32), True
            parts.append(own[:0] if np.isnan(own).all() else own)
        values = np.concatenate([np.empty(0, np.float32), *parts])
        indices = to_numpy(column.indices)
        rows = Bags.of(values, np.array(list(map(len, parts)), np.int64))[indices]
        return cls(rows.ids, rows.lengths, is_unreadable[indices])

    def as_lists(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(
            Bags.of(self.values, self.lengths).offsets, self.values
        )

    def as_matrix(self, length: int) -> Array:
        """With NaN for the rows of another length."""
        if (fits := self.lengths == length).all():
            return self.values.reshape(-1, length)
        matrix = np.full((len(fits), length), np.nan, np.float32)
        matrix[fits] = self.values[fits.repeat(self.lengths)].reshape(-1, length)
        return matrix


def holds_numbers(kind: pa.DataType) -> bool:
    """Of a list's type. Arrow gives lists of nothing but NaN the null type."""
    checks = pa.types.is_floating, pa.types.is_integer, pa.types.is_null
    return any(check(kind.value_type) for check in checks)
