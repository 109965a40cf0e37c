"""The text of values that come with a type: from Parquet, JSON or a data frame."""

import re
import reprlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import map_in_python, to_numpy
from ctrflow.errors import quoted
from ctrflow.transform.texts import Array
from ctrflow.transform.values import scalar_text

LISTS = (list, tuple, np.ndarray)
NESTED = (*LISTS, dict, set, frozenset)
# Stands for a frame's cell that no Arrow column can hold, and is followed by the problem.
UNFIT = "\0unfit\0"

_EXACT_BITS = {16: 11, 32: 24, 64: 53}
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_flat(kind: pa.DataType) -> bool:
    """Single values, or lists of them."""
    return not pa.types.is_nested(kind.value_type if is_list(kind) else kind)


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


def as_written(text: str) -> bytes:
    """Undoes decoding with `surrogateescape`. JSON can also spell half of a surrogate pair."""
    return _HALF_A_PAIR.sub("?", text).encode(errors="surrogateescape")
