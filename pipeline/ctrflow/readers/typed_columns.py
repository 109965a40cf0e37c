"""The columns of a Parquet or JSON Lines file that no config describes yet."""

from typing import Any, Literal

import pyarrow as pa

from ctrflow.errors import UserError
from ctrflow.readers.json_lines import parse_row
from ctrflow.readers.parquet import columns_of, open_parquet
from ctrflow.readers.sources import Source
from ctrflow.readers.structs import paths_in, value_at
from ctrflow.readers.typed_values import is_flat, is_list

Shape = Literal["single", "list", "nested"]


def parquet_shapes(source: Source) -> dict[str, Shape]:
    """A struct's fields stand in its place."""
    with open_parquet(source) as parquet:
        types = {column.name: column.field.type for column in columns_of(parquet, source)}
    return {
        name: "nested" if not is_flat(kind) else "list" if is_list(kind) else "single"
        for name, kind in types.items()
        if not pa.types.is_struct(kind)
    }


def json_shapes(head: bytes, source: Source) -> dict[str, Shape]:
    parsed = [parse_row(line) for line in head.split(b"\n") if line.strip()]
    if None in parsed:
        raise UserError(f"{source} is not JSON Lines. Write one JSON object on each line.")
    rows = [row for row in parsed if row]
    values = {name: [value_at(row, path) for row in rows] for name, path in paths_in(rows).items()}
    return {
        name: _shape(own)
        for name, own in values.items()
        if {type(value) for value in own} - {type(None)} != {dict}
    }


def _shape(values: list[Any]) -> Shape:
    items = [item for value in values if isinstance(value, list) for item in value]
    if any(isinstance(own, dict) for own in values) or any(
        isinstance(item, dict | list) for item in items
    ):
        return "nested"
    return "list" if any(isinstance(value, list) for value in values) else "single"
