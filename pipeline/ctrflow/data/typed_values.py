"""The text of values that come with a type: from Parquet, JSON or a data frame."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.arrays import map_in_python, to_numpy
from ctrflow.errors import quoted
from ctrflow.transform.texts import Array
from ctrflow.transform.values import scalar_text

_EXACT_BITS = {16: 11, 32: 24, 64: 53}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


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


def python_text(column: str, value: object, separator: str | None) -> str:
    """The text of a Python value, which may be a list if the column is multi-valued."""
    if isinstance(value, list | tuple | np.ndarray) and separator:
        items = [python_text(column, item, None) for item in value]
        if any(separator in item for item in items):
            raise ValueError(f"column {column} has an item with {quoted(separator)} in it")
        return separator.join(items)
    if isinstance(value, list | tuple | np.ndarray | dict):
        raise ValueError(f"column {column} holds {quoted(value)}, which is not a single value")
    text = value.decode(errors="replace") if isinstance(value, bytes) else scalar_text(value)
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
