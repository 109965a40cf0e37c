"""The text of values that come with a type: from Parquet, JSON or a data frame."""

import re
import reprlib
from collections.abc import Callable
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import map_in_python, to_numpy, whole
from ctrflow.errors import quoted
from ctrflow.transform.canonical import duration_text, text_of_bytes
from ctrflow.transform.texts import Array
from ctrflow.transform.values import scalar_text

Raw: TypeAlias = pa.Array | pa.ChunkedArray

LISTS = (list, tuple, np.ndarray)
NESTED = (*LISTS, dict, set, frozenset)
# Stands for a frame's cell that no Arrow column can hold, and is followed by the problem.
UNFIT = "\0unfit\0"

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EXACT_BITS = {16: 11, 32: 24, 64: 53}
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def is_list(kind: pa.DataType) -> bool:
    views = pa.ListViewType | pa.LargeListViewType
    return isinstance(_stored(kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType | views)


def is_flat(kind: pa.DataType) -> bool:
    """Single values, or lists of them."""
    return not pa.types.is_nested(_stored(_stored(kind).value_type if is_list(kind) else kind))


def _stored(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored(kind.storage_type)
    is_encoded = isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType)
    return _stored(kind.value_type) if is_encoded else kind


def plain(column: Raw, *, is_canonical: bool) -> Raw:
    """In a type that Arrow's functions take: no view, encoding or extension.

    Durations and 16 bytes become text only for a transform that expects it.
    """
    kind = column.type
    if isinstance(kind, pa.DictionaryType):
        if isinstance(column, pa.ChunkedArray):  # whose indices may be too short for all values
            return plain(column.cast(kind.value_type), is_canonical=is_canonical)
        return plain(column.dictionary, is_canonical=is_canonical).take(column.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        return plain(pc.run_end_decode(column), is_canonical=is_canonical)
    if isinstance(kind, pa.UuidType):
        return _each_distinct(whole(column).storage, lambda cell: str(UUID(bytes=cell)))
    if isinstance(kind, pa.Bool8Type):
        return whole(column).storage.cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(whole(column).storage, is_canonical=is_canonical)
    if is_list(kind):
        lists = whole(column)
        items = plain(lists.flatten(), is_canonical=is_canonical)
        if items.type == kind.value_type and isinstance(kind, pa.ListType | pa.FixedSizeListType):
            return lists
        offsets = np.append(0, np.cumsum(to_numpy(pc.list_value_length(lists).fill_null(0))))
        return pa.LargeListArray.from_arrays(offsets, items)
    if kind in _WITHOUT_VIEWS:
        return plain(column.cast(_WITHOUT_VIEWS[kind]), is_canonical=is_canonical)
    if isinstance(kind, pa.Decimal32Type | pa.Decimal64Type):
        return column.cast(pa.decimal128(kind.precision, kind.scale))
    if is_canonical and pa.types.is_duration(kind):
        unit = _NANOSECONDS[kind.unit]
        return _each_distinct(column.cast(pa.int64()), lambda count: duration_text(count * unit))
    if is_canonical and _has_16_bytes(column):
        return _each_distinct(column, text_of_bytes)
    return column.cast(pa.binary()) if pa.types.is_fixed_size_binary(kind) else column


def _has_16_bytes(column: Raw) -> bool:
    if column.type not in (pa.binary(16), pa.binary(), pa.large_binary()):
        return False
    return bool(pc.all(pc.equal(pc.binary_length(column), 16)).as_py())


def _each_distinct(column: Raw, text_of: Callable[[Any], str]) -> pa.Array:
    encoded = whole(column).dictionary_encode()
    return map_in_python(encoded.dictionary, text_of, pa.string()).take(encoded.indices)


def as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_float64(values.type):
        return map_in_python(values, scalar_text, pa.string())
    if pa.types.is_floating(values.type):  # by its own shortest digits: 0.1, not 0.10000000149
        return as_text(values.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_timestamp(values.type) and values.type.tz:
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_timestamp(values.type):  # the same text for every unit
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+$", "")
    return values.cast(pa.string())


def lost_digits(values: pa.Array) -> Array:
    """Which floats are too large to be the integers that they were."""
    if not pa.types.is_floating(values.type):
        return np.zeros(len(values), bool)
    too_large: Array = np.abs(to_numpy(values)) >= 2.0 ** _EXACT_BITS[values.type.bit_width]
    return too_large


def python_bytes(column: str, value: object, separator: str | None) -> bytes:
    """A Python value as a cell of a text file. It may be a list if the column is multi-valued."""
    if isinstance(value, LISTS) and separator:
        items, between = [python_bytes(column, item, None) for item in value], separator.encode()
        if any(between in item for item in items):
            raise ValueError(f"column {column} has an item with {quoted(separator)} in it")
        return between.join(items)
    if isinstance(value, NESTED):
        shown = quoted("[...]" if isinstance(value, np.ndarray) else reprlib.repr(value))
        raise ValueError(f"column {column} holds {shown}, which is not a single value")
    return value if isinstance(value, bytes) else as_written(scalar_text(value))


def exact_number(literal: str) -> int | float:
    """A JSON number with a point. As a float, a long id of a decimal type would lose digits."""
    is_long_id = len(literal) > 17 and re.fullmatch(r"-?[0-9]{16,38}\.0+", literal)
    return int(literal.partition(".")[0]) if is_long_id else float(literal)


def as_written(text: str) -> bytes:
    """Undoes decoding with `surrogateescape`. JSON can also spell half of a surrogate pair."""
    return _HALF_A_PAIR.sub("?", text).encode(errors="surrogateescape")
