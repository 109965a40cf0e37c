"""Raw rows from memory: a pandas or Polars frame, an Arrow table, columns or records."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ctrflow.data.layout import Layout, Wanted, match_columns
from ctrflow.data.parquet import typed_block
from ctrflow.data.typed_values import python_text
from ctrflow.errors import UserError


def read_frame(frame: Any, wanted: Wanted) -> pa.RecordBatch:
    if isinstance(frame, list) and all(isinstance(row, Mapping) for row in frame):
        keys = dict.fromkeys(key for row in frame for key in row) if frame else wanted.names
        frame = {key: [row.get(key) for row in frame] for key in keys}
    names = getattr(frame, "column_names", getattr(frame, "columns", frame))
    if names is frame and not isinstance(frame, Mapping):
        raise UserError(
            f"A {type(frame).__name__} cannot be scored. Pass a data frame, an Arrow table, a "
            "dict of columns or a list of dicts."
        )
    names = list(names)
    positions, _ = match_columns([str(name) for name in names], wanted, "The frame")
    raw = {name: _column(name, frame[names[at]], wanted) for name, at in positions.items()}
    if len({len(column) for column in raw.values()}) > 1:
        raise UserError("The frame's columns differ in length. Give each one value a row.")
    block = typed_block(raw, 0, wanted, Layout("parquet"))
    for bad in block.bad_rows:
        raise UserError(f"The frame, row {bad.line + 1}: {bad.problem}.")
    return block.rows


def _column(name: str, values: Any, wanted: Wanted) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise UserError(f"The frame's column {name} is a single value. Put it in a list.")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers beyond 64 bits
        pass
    try:
        return pa.array([python_text(name, v, wanted.separators.get(name)) for v in values])
    except ValueError as error:
        raise UserError(f"The frame: {error}.") from None
