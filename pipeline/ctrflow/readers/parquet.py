"""Raw rows from Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctrflow.errors import UserError, listed
from ctrflow.readers.blocks import Block, convert_cells, make_block
from ctrflow.readers.layout import FileLayout, InputFile, ReadSpec, match_columns
from ctrflow.readers.sources import Source
from ctrflow.readers.stored_parquet import check_rows
from ctrflow.readers.structs import Column, columns_in
from ctrflow.readers.typed_values import is_flat, is_list
from ctrflow.transform.texts import Array

_BYTES_PER_CELL = 8  # about what a cell takes as text, so that blocks are of like size
_LOCAL_STEP, _REMOTE_STEP = 1 << 18, 1 << 21  # bytes of a column that one read takes


@contextmanager
def open_parquet(source: Source) -> Iterator[pq.ParquetFile]:
    if source.compression and not source.member:
        raise UserError(f"{source} is Parquet inside {source.compression}. Decompress it first.")
    step = _REMOTE_STEP if "://" in source.path else _LOCAL_STEP
    with source.open() as stream:
        try:
            yield pq.ParquetFile(
                stream,
                buffer_size=step,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds would overflow at 9999-12-31
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise OSError(error) from error


def columns_of(parquet: pq.ParquetFile, source: Source) -> list[Column]:
    """With the fields of structs. Those of a table's file have the names that they have now."""
    columns, part = columns_in(parquet.schema_arrow), source.part
    if not part:
        return columns
    ids = [(column.field.metadata or {}).get(b"PARQUET:field_id") for column in columns]
    stored: dict[int | str | None, Column] = {column.name: column for column in columns}
    for column, own in zip(columns, ids, strict=True):
        stored[int(own) if own else None if any(ids) else part.ids.get(column.name)] = column
    if not (found := [replace(stored[k], name=n) for n, k in part.columns.items() if k in stored]):
        raise UserError(
            f"{source} has none of the columns of its table, by name or by field id. Rewrite the "
            f"files of {part.table}."
        )
    return found


def detect_parquet(source: Source, spec: ReadSpec) -> FileLayout:
    with open_parquet(source) as parquet:
        columns = columns_of(parquet, source)
    header = [column.name for column in columns]
    positions, constants = match_columns(header, spec, source)
    for name, at in positions.items():
        kind = columns[at].field.type
        if is_list(kind) and name not in spec.lists:
            raise UserError(
                f"{source}: column {name} holds lists. Name it in data.multi_valued, "
                "data.sequences or data.vectors."
            )
        if pa.types.is_struct(kind):
            fields = listed(own for own in header if own.startswith(f"{header[at]}."))
            raise UserError(f"{source}: column {name} is nested. Name its fields: {fields}.")
        if not is_flat(kind):
            raise UserError(f"{source}: column {name} is nested ({kind}). Flatten it first.")
    return FileLayout("parquet", header, positions, constants)


def row_group_ranges(source: Source, spec: ReadSpec, size: int) -> list[tuple[int, int]]:
    """Runs of row groups of about a block each."""
    ranges, start, rows = [], 0, 0
    with open_parquet(source) as parquet:
        for group in range(parquet.num_row_groups):
            rows += parquet.metadata.row_group(group).num_rows
            if rows >= _block_rows(spec, size) or group + 1 == parquet.num_row_groups:
                ranges.append((start, group + 1))
                start, rows = group + 1, 0
    return ranges


def read_parquet(
    file: InputFile, spec: ReadSpec, size: int, start: int, stop: int | None
) -> Iterator[Block]:
    keys = {name: file.layout.header[at] for name, at in file.layout.positions.items()}
    rows = _block_rows(spec, size)
    for raw, places, share in read_columns(file.source, keys, rows, start, stop):
        yield replace(typed_block(raw, places, spec, file.layout), share_read=share)


def read_columns(
    source: Source, keys: dict[str, str], rows: int, start: int = 0, stop: int | None = None
) -> Iterator[tuple[dict[str, pa.Array], range | Array, float]]:
    """Batches of the rows that count, with their places in the file and the share that is read."""
    with open_parquet(source) as parquet:
        columns = {column.name: column for column in columns_of(parquet, source)}
        total, part = parquet.metadata.num_rows, source.part
        where = part.where if part else ()
        for lacking in (own for own in where if own.column not in columns):
            if source.partition_values[lacking.column] != lacking.value:
                return
        where = tuple(own for own in where if own.column in columns)
        live = part.live_rows(total) if part and part.deleted else None
        names = [*keys.values(), *(own.column for own in where)]
        paths = list(dict.fromkeys(".".join(columns[name].path) for name in names))
        first_row = _rows_before(parquet, start)
        groups = list(range(start, end := parquet.num_row_groups if stop is None else stop))
        # Spark's INT96 timestamps are in UTC, though Arrow gives them no zone.
        int96 = {own.path for own in parquet.schema if own.physical_type == "INT96"}
        in_utc = [name for name, key in keys.items() if ".".join(columns[key].path) in int96]
        for batch in parquet.iter_batches(rows, groups, paths, use_threads=False):
            raw = {name: columns[key].of(batch) for name, key in keys.items()}
            raw |= {name: raw[name].cast(pa.timestamp("us", "UTC")) for name in in_utc}
            places: range | Array = range(first_row, first_row + len(batch))
            masks = [own.holds(columns[own.column].of(batch)) for own in where]
            if masks := masks + ([] if live is None else [live[first_row:][: len(batch)]]):
                kept = np.logical_and.reduce(masks)
                raw = {name: values.filter(kept) for name, values in raw.items()}
                places = first_row + np.flatnonzero(kept)
            first_row += len(batch)
            if len(places):
                yield raw, places, first_row / max(total, 1)
        check_rows(first_row, _rows_before(parquet, end))


def typed_block(
    raw: dict[str, pa.Array], places: range | Array, spec: ReadSpec, layout: FileLayout
) -> Block:
    def place(row: int) -> tuple[int, bytes]:
        return int(places[row]), str({name: _shown(raw[name][row]) for name in raw}).encode()

    return make_block(convert_cells(raw, len(places), spec, layout), place)


def _shown(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except UnicodeDecodeError as error:
        return error.object


def _rows_before(parquet: pq.ParquetFile, group: int) -> int:
    return sum(parquet.metadata.row_group(earlier).num_rows for earlier in range(group))


def _block_rows(spec: ReadSpec, size: int) -> int:
    return max(size // (_BYTES_PER_CELL * spec.cells_per_row), 1)
