"""A sample of a file that no config describes yet, with every column as text."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from ctrflow.arrays import spread, to_numpy
from ctrflow.config.files import FileOptions
from ctrflow.dataset.split_binary import is_split_binary
from ctrflow.errors import UserError
from ctrflow.onboarding import synthetic_logs
from ctrflow.onboarding.roles import MARKERS
from ctrflow.readers.layout import InputFile, ReadSpec, folded
from ctrflow.readers.reader import (
    CutInsideQuotes,
    FileRange,
    cut,
    inspect_source,
    read_head,
    read_range,
)
from ctrflow.readers.sources import Source, find_sources
from ctrflow.readers.text.detect import SEPARATORS, first_full_line, likeliest_separator, read_lines
from ctrflow.readers.typed_columns import json_shapes, parquet_shapes
from ctrflow.transform.texts import Array

LIST_SEPARATOR = "|"
_BLOCK_BYTES = 1 << 20
_BLOCKS = 16
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class FileSample:
    columns: dict[str, Array]  # of str, with "" where a value is missing
    listed_columns: list[str] | None  # the names made up for a file without a header
    lists: set[str]
    unreadable: list[str]
    bad_rows: int


@dataclass(frozen=True)
class _Header:
    names: list[str]
    is_generated: bool = False
    lists: frozenset[str] = frozenset()
    nested: frozenset[str] = frozenset()


def take_sample(data: str) -> FileSample:
    """Blocks from all over the files, since logs are often sorted."""
    if is_split_binary(data):
        raise UserError(f"{data} is split-binary data. See docs/nvidia.md for its config.")
    sources = find_sources([data], "DATA")
    sources = sources[:: -(-len(sources) // _BLOCKS)]
    header = next(filter(None, map(_read_header, sources)), None)
    if header is None:
        raise UserError(f"{data} has no rows. Give a file that does.")
    names = [*header.names, *(n for n in sources[0].partition_values if n not in header.names)]
    usable = [
        name
        for name in names
        if name and names.count(name) == 1 and name not in header.nested
        if not re.fullmatch(r"__\w+__", name)
    ]
    listed_columns = header.names if header.is_generated else None
    separators = dict.fromkeys(header.lists, LIST_SEPARATOR)
    options = FileOptions(columns=listed_columns)
    spec = ReadSpec(dict.fromkeys(usable, "text"), options, separators=separators)
    batches, bad_rows = [], 0
    for source in sources:
        rows, bad = _read_some(inspect_source(source, spec), spec, _BLOCKS // len(sources))
        batches += rows
        bad_rows += bad
    if not sum(map(len, batches)):
        raise UserError(f"{data} has no rows that can be read. Give a file that does.")
    columns = {
        name: np.concatenate([spread(to_numpy(b[name].dictionary), b[name]) for b in batches])
        for name in usable
    }
    filled = np.logical_or.reduce([values != "" for values in columns.values()])
    columns = {name: values[filled] for name, values in columns.items()}
    unreadable = [name for name in dict.fromkeys(names) if name and name not in usable]
    return FileSample(columns, listed_columns, set(header.lists), unreadable, bad_rows)


def _read_some(file: InputFile, spec: ReadSpec, count: int) -> tuple[list[pa.RecordBatch], int]:
    def read(ranges: list[FileRange]) -> tuple[list[pa.RecordBatch], int]:
        blocks = [
            block
            for file_range in ranges
            for block in islice(read_range(file_range, spec, _BLOCK_BYTES), count // len(ranges))
        ]
        return [block.rows for block in blocks], sum(len(block.bad_rows) for block in blocks)

    ranges = cut(file, spec, _BLOCK_BYTES)
    if len(ranges) > count:
        places = np.linspace(0, len(ranges) - 1, count)
        with suppress(CutInsideQuotes):
            rows, bad_rows = read([ranges[round(at)] for at in places])
            if not bad_rows:  # else a range may have begun inside quotes
                return rows, 0
    return read([FileRange(file)])


def _read_header(source: Source) -> _Header | None:
    head, layout = read_head(source, None)
    if layout.format not in ("parquet", "jsonl"):
        return _text_header(head) if head else None
    shapes = json_shapes(head, source) if head else parquet_shapes(source)
    lists, nested = ({n for n in shapes if shapes[n] == own} for own in ("list", "nested"))
    return _Header(list(shapes), lists=frozenset(lists), nested=frozenset(nested))


def _text_header(head: bytes) -> _Header | None:
    readings = {
        separator: read_lines(head, separator, FileOptions(), 0, 200) for separator in SEPARATORS
    }
    lines = readings[likeliest_separator(readings)]
    if not lines:
        return None
    first = first_full_line(lines)
    rows = [
        line.cells for line in lines if line.number > first.number and line.cells != first.cells
    ]
    recurs = any(
        cell and folded(cell) in {folded(row[at]) for row in rows if at < len(row)}
        for at, cell in enumerate(first.cells)
    )
    is_number = [[bool(_NUMBER.fullmatch(cell)) for cell in row] for row in (first.cells, *rows)]
    heads_numbers = any(
        cell
        and not is_number[0][at]
        and rows
        and all(row[at : at + 1] == [True] for row in is_number[1:])
        for at, cell in enumerate(first.cells)
        if cell not in MARKERS
    )
    if heads_numbers or not (recurs or any(is_number[0])):
        return _Header(first.cells)
    width = len(first.cells)
    is_criteo = width == len(synthetic_logs.COLUMNS) and first.cells[0] in ("0", "1")
    names = synthetic_logs.COLUMNS if is_criteo else [f"column{at + 1}" for at in range(width)]
    return _Header(names, is_generated=True)
