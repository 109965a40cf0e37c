"""Raw rows from Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from ctrflow.errors import UserError
from ctrflow.readers.blocks import Block, convert_cells, make_block
from ctrflow.readers.layout import FileLayout, InputFile, ReadSpec, match_columns
from ctrflow.readers.sources import Source
from ctrflow.readers.stored_parquet import check_rows
from ctrflow.readers.typed_values import is_flat, is_list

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
                stream, buffer_size=step, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise OSError(error) from error


def detect_parquet(source: Source, spec: ReadSpec) -> FileLayout:
    with open_parquet(source) as parquet:
        schema = parquet.schema_arrow
    positions, constants = match_columns(schema.names, spec, source)
    for name, at in positions.items():
        kind = schema.types[at]
        if is_list(kind) and name not in spec.lists:
            raise UserError(
                f"{source}: column {name} holds lists. Name it in data.multi_valued, "
                "data.sequences or data.vectors."
            )
        if not is_flat(kind):
            raise UserError(f"{source}: column {name} is nested ({kind}). Flatten it first.")
    return FileLayout("parquet", schema.names, positions, constants)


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
    with open_parquet(file.source) as parquet:
        first_row = _rows_before(parquet, start)
        groups = list(range(start, end := parquet.num_row_groups if stop is None else stop))
        rows = _block_rows(spec, size)
        for batch in parquet.iter_batches(rows, groups, list(keys.values()), use_threads=False):
            raw = {name: batch[key] for name, key in keys.items()}
            block = typed_block(raw, first_row, spec, file.layout)
            first_row += len(batch)
            yield replace(block, share_read=first_row / max(parquet.metadata.num_rows, 1))
        check_rows(first_row, _rows_before(parquet, end))


def typed_block(
    raw: dict[str, pa.Array], first_row: int, spec: ReadSpec, layout: FileLayout
) -> Block:
    def place(row: int) -> tuple[int, bytes]:
        return first_row + row, str({name: _shown(raw[name][row]) for name in raw}).encode()

    return make_block(convert_cells(raw, len(next(iter(raw.values()))), spec, layout), place)


def _shown(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except UnicodeDecodeError as error:
        return error.object


def _rows_before(parquet: pq.ParquetFile, group: int) -> int:
    return sum(parquet.metadata.row_group(earlier).num_rows for earlier in range(group))


def _block_rows(spec: ReadSpec, size: int) -> int:
    return max(size // (_BYTES_PER_CELL * spec.cells_per_row), 1)
