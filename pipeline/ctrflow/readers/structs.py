"""A struct's fields as columns, such as `device.os`. A column with that very name comes first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.readers.layout import folded

Path = tuple[str, ...]
MAX_DEPTH = 32


@dataclass(frozen=True)
class Column:
    name: str
    path: Path
    field: pa.Field

    def of(self, rows: pa.RecordBatch) -> pa.Array:
        return field_at(rows, self.path)


def field_at(rows: pa.RecordBatch | pa.Table, path: Path) -> Any:
    """It is null wherever a struct above it is."""
    return pc.struct_field(rows[path[0]], list(path[1:])) if path[1:] else rows[path[0]]


def columns_in(fields: Iterable[pa.Field]) -> list[Column]:
    """The fields themselves, and then those inside their structs."""
    columns = [Column(field.name, (field.name,), field) for field in fields]
    taken = {column.name for column in columns}
    for outer in columns:  # which grows, so that the shallower of two namesakes wins
        for field in outer.field.type if pa.types.is_struct(outer.field.type) else ():
            if (name := f"{outer.name}.{field.name}") not in taken:
                columns.append(Column(name, (*outer.path, field.name), field))
                taken.add(name)
    return columns


def paths_in(rows: Sequence[Mapping[str, Any]]) -> dict[str, Path]:
    """The same, for JSON objects."""

    def walk(row: Mapping[str, Any], above: Path) -> Iterator[Path]:
        for key, value in row.items():
            yield (*above, key)
            if isinstance(value, dict) and len(above) < MAX_DEPTH:
                yield from walk(value, (*above, key))

    paths: dict[str, Path] = {}
    for path in sorted(dict.fromkeys(path for row in rows for path in walk(row, ())), key=len):
        paths.setdefault(".".join(path), path)
    return paths


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def with_fields(columns: list[tuple[str, Any]], wanted: Iterable[str]) -> list[tuple[str, Any]]:
    """A frame's columns, and the wanted fields of those that hold structs or dicts."""
    if not (lacking := {folded(name): name for name in wanted if "." in name}):
        return columns
    for name, _ in columns:
        lacking.pop(folded(name), None)
    fields: dict[str, Any] = {}
    for outer, values in columns:
        if own := {k: v for k, v in lacking.items() if k.startswith(f"{folded(outer)}.")}:
            fields = dict(_fields(outer, values, own)) | fields
    return [*columns, *fields.items()]


def _fields(outer: str, values: Any, wanted: dict[str, str]) -> Iterator[tuple[str, Any]]:
    if hasattr(values, "to_arrow") and str(values.dtype) != "Object":
        values = values.to_arrow()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        table = pa.table({outer: values})
        for column in columns_in(table.schema):
            if folded(column.name) in wanted:
                yield column.name, field_at(table, column.path)
        return
    cells = values.values() if isinstance(values, Mapping) else values
    rows = [{outer: cell} for cell in cells] if isinstance(cells, Iterable) else []
    paths = {name: path for name, path in paths_in(rows).items() if folded(name) in wanted}
    found = set(map(folded, paths))
    # Dicts may leave out their null keys, as JSON does. Texts and numbers have no keys to lack.
    if not any(isinstance(row[outer], str | bytes | int) for row in rows):
        paths |= {name: () for key, name in wanted.items() if key not in found}
    for name, path in paths.items():
        yield name, [value_at(row, path) if path else None for row in rows]
