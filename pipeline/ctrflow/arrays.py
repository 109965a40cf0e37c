"""Between Arrow's arrays and NumPy's.

A text column is held as a dictionary array without nulls, in which "" means missing. Work on it
touches the distinct values alone. Its dictionary may hold a value twice.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.transform.bags import Bags
from ctrflow.transform.features import Values
from ctrflow.transform.texts import WORD, Array, Texts, mix


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def to_numpy(column: pa.Array | pa.ChunkedArray) -> Array:
    values: Array = whole(column).to_numpy(zero_copy_only=False)
    return values


def with_dictionary(column: pa.DictionaryArray, dictionary: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(column.indices, dictionary, safe=False)


def spread(per_value: Array, column: pa.DictionaryArray) -> Array:
    """From a result for each dictionary value to one for each row."""
    return np.take(per_value, to_numpy(column.indices))


def map_in_python(
    values: pa.Array, function: Callable[[Any], object], kind: pa.DataType
) -> pa.Array:
    return pa.array([function(value) for value in values.to_pylist()], kind)


def plain_text(column: pa.DictionaryArray) -> pa.Array:
    """One string a row, and null where it is missing."""
    values = column.dictionary.take(column.indices)
    return pc.if_else(pc.equal(values, ""), None, values)


def from_plain_text(values: pa.Array) -> pa.DictionaryArray:
    return values.fill_null("").dictionary_encode()


def to_texts(strings: pa.Array) -> Texts:
    width = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    _, offset_buffer, data_buffer = strings.buffers()
    if not len(strings) or data_buffer is None:
        return Texts.of([b""] * len(strings))
    offsets = np.frombuffer(offset_buffer, width)[strings.offset :][: len(strings) + 1]
    data = np.zeros(offsets[-1] - offsets[0] + WORD, np.uint8)
    data[:-WORD] = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
    return Texts(np.subtract(offsets, offsets[0], dtype=np.int64), data)


def from_texts(texts: Texts) -> pa.Array:
    buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(texts.data)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def to_values(column: pa.Array | pa.ChunkedArray) -> Values:
    """An encoded column."""
    if pa.types.is_fixed_size_list(column.type):
        return to_matrix(column)
    return to_bags(whole(column)) if pa.types.is_list(column.type) else to_numpy(column)


def to_matrix(column: pa.Array | pa.ChunkedArray) -> Array:
    """Of lists of one length, none of them null."""
    return to_numpy(whole(column).flatten()).reshape(len(column), column.type.list_size)


def row_hashes(vectors: pa.Array) -> Array:
    matrix = to_matrix(vectors) + np.float32(0)  # which makes -0 into 0
    factors = mix(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return mix(np.einsum("ij,j->i", matrix.view(np.uint32), factors))


def to_bags(lists: pa.ListArray) -> Bags:
    offsets = to_numpy(lists.offsets).astype(np.int64)
    return Bags(to_numpy(lists.flatten()), offsets - offsets[0])


def from_values(values: Values) -> pa.Array:
    if isinstance(values, Bags):
        return pa.ListArray.from_arrays(pa.array(values.offsets, pa.int32()), values.ids)
    if (array := np.asarray(values)).ndim == 2:
        return pa.FixedSizeListArray.from_arrays(array.reshape(-1), array.shape[1])
    return pa.array(array)
