"""Raw rows from memory: a pandas or Polars frame, an Arrow table, columns or records."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctrflow.errors import UserError, quoted
from ctrflow.readers.layout import FileLayout, ReadSpec, folded, match_columns
from ctrflow.readers.parquet import typed_block
from ctrflow.readers.structs import with_fields
from ctrflow.readers.typed_values import LISTS, NESTED, UNFIT, is_flat, python_bytes
from ctrflow.transform.spec import ColumnType

_GROUP_ROWS = 1 << 16


def read_frame(
    frame: Any,
    spec: ReadSpec,
    optional: dict[str, ColumnType] | None = None,
    origin: str = "The frame",
) -> pa.RecordBatch:
    is_empty = isinstance(frame, list) and not frame
    columns = named_columns({name: [] for name in spec.names} if is_empty else frame)
    columns = with_fields(columns, [*spec.names, *(optional or ())])
    spec = spec.with_those_of([name for name, _ in columns], optional or {})
    positions, constants = match_columns([name for name, _ in columns], spec, origin)
    raw = {
        name: _as_arrow(
            name, columns[at][1], spec.lists.get(name), is_canonical=name in spec.canonical
        )
        for name, at in positions.items()
    }
    for name in (name for name, column in raw.items() if not is_flat(column.type)):
        raise _unreadable(origin, name, raw[name].type)
    if len({len(column) for column in raw.values()}) > 1:
        raise UserError("The frame's columns differ in length. Give each one value a row.")
    rows = len(next(iter(raw.values()), ()))
    block = typed_block(raw, range(rows), spec, FileLayout("parquet", constants=constants))
    for bad in block.bad_rows:
        raise UserError(f"{origin}, row {bad.line + 1}: {bad.problem}.")
    return block.rows


def named_columns(frame: Any) -> list[tuple[str, Any]]:
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] for key in keys}
    if hasattr(type(frame), "collect_schema") and hasattr(type(frame), "collect"):
        frame = frame.collect()  # Polars' lazy frame
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise UserError(
            f"A {type(frame).__name__} cannot be scored. Pass a data frame, an Arrow table, a "
            "dict of columns or a list of dicts."
        )
    return _columns_of(frame)


def as_parquet(frame: Any, spec: ReadSpec, setting: str) -> pa.Buffer:
    """Equal frames give equal bytes. Unused columns are kept, since the champion may read them."""
    columns = with_fields(_columns_of(frame), spec.names)
    positions, _ = match_columns([name for name, _ in columns], spec, f"The frame in {setting}")
    separators = {folded(name): separator for name, separator in spec.lists.items()}
    names, arrays = [], []
    for at, (name, values) in enumerate(columns):
        array = _as_arrow(name, values, separators.get(folded(name)), is_canonical=True)
        if _fits_parquet(array.type):
            names.append(name)
            arrays.append(array)
        elif at in positions.values():
            raise _unreadable(f"The frame in {setting}", name, array.type)
    table, sink = pa.table(arrays, names), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True) as writer:
        for start in range(0, len(table), _GROUP_ROWS):
            writer.write_table(table.slice(start, _GROUP_ROWS).combine_chunks())
    return sink.getvalue()


def _columns_of(frame: Any) -> list[tuple[str, Any]]:
    """A named pandas index counts, as it does in a file that pandas writes."""
    if hasattr(frame, "items"):
        columns = list(frame.items())
    elif hasattr(frame, "column_names"):
        columns = list(zip(frame.column_names, frame.columns, strict=True))
    else:
        columns = [(name, frame[name]) for name in frame.columns]
    levels = getattr(getattr(frame, "index", None), "names", [])
    columns += [
        (name, frame.index.get_level_values(at))
        for at, name in enumerate(levels)
        if name is not None and name not in frame.columns
    ]
    return [(str(name), values) for name, values in columns]


def _as_arrow(
    name: str, values: Any, separator: str | None, *, is_canonical: bool
) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow") and str(values.dtype) != "Object":
        if "Int128" in str(values.dtype):  # Arrow has no such type
            return _as_cells(name, values.to_list(), separator)
        return values.to_arrow()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise UserError(f"The frame's column {name} is a single value. Put it in a list.")
    if isinstance(values, Mapping):  # by row, as pandas' `to_dict` gives it
        values = values.values()
    kind = getattr(values, "dtype", "object")
    if str(kind).lower() == "object" or str(kind).startswith("Sparse"):
        values = list(values)
    if str(getattr(getattr(kind, "categories", None), "dtype", kind)).startswith("interval"):
        return _as_cells(name, values, separator)  # from `pandas.cut`
    # Not for mixed types, integers beyond 64 bits, or half of a surrogate pair.
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        if not isinstance(values, list) or _are_flat(values):
            array = pa.array(values, from_pandas=True)
            if not (is_canonical and isinstance(values, list) and _is_altered(array, values)):
                return array
    return _as_cells(name, values, separator)


def _as_cells(name: str, values: Any, separator: str | None) -> pa.Array:
    return pa.array([_cell(name, value, separator) for value in values], pa.binary())


def _is_altered(array: pa.Array, values: list[Any]) -> bool:
    """Arrow gives all values one type: 1.5 becomes 1.50 beside 1.25, and a time its date."""
    if pa.types.is_decimal(array.type):
        return bool(array.type.scale == 2)
    return pa.types.is_date(array.type) and _any_of(values, (datetime,))


def _are_flat(values: list[Any]) -> bool:
    """Arrow would follow nesting to any depth, and take a text among lists for its letters."""
    if not _any_of(values, NESTED):
        return True
    cells = [value for value in values if not _is_null(value)]
    if not all(isinstance(cell, LISTS) for cell in cells):
        return False
    boxed = (cell for cell in cells if not isinstance(cell, np.ndarray) or cell.dtype == object)
    return not _any_of(chain.from_iterable(boxed), NESTED)


def _any_of(values: Any, kinds: tuple[type, ...]) -> bool:
    return any(issubclass(kind, kinds) for kind in set(map(type, values)))


def _is_null(value: object) -> bool:
    is_nan = isinstance(value, float) and np.isnan(value)
    return bool(is_nan) or type(value).__name__ in ("NoneType", "NAType", "NaTType")


def _cell(name: str, value: object, separator: str | None) -> bytes:
    try:
        return b"" if _is_null(value) else python_bytes(name, value, separator)
    except (ValueError, TypeError) as error:
        return f"{UNFIT}{error}".encode(errors="replace")


def _fits_parquet(kind: pa.DataType) -> bool:
    with suppress(pa.ArrowNotImplementedError):
        if is_flat(kind):
            pq.ParquetWriter(pa.BufferOutputStream(), pa.schema({"column": kind})).close()
            return True
    return False


def _unreadable(origin: str, name: str, kind: pa.DataType) -> UserError:
    return UserError(
        f"{origin}: column {name} has the type {quoted(kind)}. Give it single values, or flat "
        "lists of them."
    )
