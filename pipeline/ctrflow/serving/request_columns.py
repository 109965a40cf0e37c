"""From a frame's columns to a request's cells, which mean what they do to `predict`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow.arrays import to_matrix, to_numpy
from ctrflow.readers.frames import read_frame
from ctrflow.readers.layout import ReadSpec
from ctrflow.transform.texts import Array

_NUMBERS = {int, float, type(None), np.int32, np.int64, np.float32, np.float64}
_INTEGERS = {int, np.int32, np.int64}


def read_columns(columns: dict[str, Any], spec: ReadSpec, origin: str) -> dict[str, Any]:
    """Arrow takes a tenth of a millisecond for a column, so it reads only the unusual ones."""
    cells, others = {}, {}
    for name, values in columns.items():
        try:
            cells[name] = _plain(values, spec.columns[name], spec.separators.get(name))
        except (TypeError, ValueError, OverflowError):
            others[name] = values
    if others:
        kinds = {name: spec.columns[name] for name in others}
        time = spec.time if spec.time and spec.time.column in others else None
        rows = read_frame(others, replace(spec, columns=kinds, time=time), origin=origin)
        cells |= {name: request_cells(rows[name], kind) for name, kind in kinds.items()}
    return cells


def request_cells(column: pa.Array, kind: str) -> Array:
    if kind == "vector":
        return to_matrix(column)
    if kind == "number":
        return to_numpy(column.cast(pa.float32()))
    return to_numpy(column.cast(pa.string()).fill_null("").cast(pa.binary()))


def _plain(values: Any, kind: str, separator: str | None) -> Array | list[bytes]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_pylist()
    if isinstance(values, str | bytes | dict | np.ma.MaskedArray):
        raise TypeError
    if kind in ("number", "vector"):
        if isinstance(values, list) and kind == "number" and _NUMBERS.issuperset(map(type, values)):
            numbers = np.array(values, np.float64)
        else:
            numbers = np.asarray(list(values) if kind == "vector" else values)
        if numbers.dtype.kind not in "iuf" or numbers.ndim != 1 + (kind == "vector"):
            raise TypeError
        if not numbers.size:  # empty lists, which are missing vectors
            raise TypeError
        with np.errstate(over="ignore"):
            return numbers.astype(np.float32)
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m"):
        raise TypeError  # NumPy would list them as integers
    cells = values.tolist() if hasattr(values, "tolist") else list(values)
    with suppress(TypeError):
        return list(map(str.encode, cells))
    return [own.encode() if type(own) is str else _cell(own, separator) for own in cells]


def _cell(value: Any, separator: str | None) -> bytes:
    if type(value) in _INTEGERS:
        return b"%d" % value
    if value is None or (type(value) is float and value != value):
        return b""
    if separator and type(value) is list and {str, *_INTEGERS}.issuperset(map(type, value)):
        joined = separator.join(map(str, value))
        if joined.count(separator) == max(len(value) - 1, 0):
            return joined.encode()
    raise TypeError
