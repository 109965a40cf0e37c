"""A sample of a file that no config describes yet, with every column as text."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa

from ctrflow.arrays import spread, to_numpy
from ctrflow.config.files import FileOptions
from ctrflow.dataset.split_binary import is_split_binary
from ctrflow.errors import UserError
from ctrflow.onboarding import synthetic_logs
from ctrflow.onboarding.column import MARKERS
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
# Neither the end of a path in quotes, nor a quote that is doubled as well.
_ESCAPED_QUOTE = re.compile(rb'(?m)(?:^|[,;|\t])"[^"\n]*(?<!\\)\\"[^",;|\t\r\n]')
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class FileSample:
    columns: dict[str, Array]  # of str, with "" where a value is missing
    listed_columns: list[str] | None  # the names made up for a file without a header
    lists: set[str]
    unreadable: list[str]
    bad_rows: int
    names: list[str]  # all of the first file's, in its order
    header_lines: int  # up to the first row, if it is text with a header
    escape: str | None  # unless it is the default
    optional_columns: list[str]


@dataclass(frozen=True)
class _Header:
    names: list[str]
    is_generated: bool = False
    lists: frozenset[str] = frozenset()
    nested: frozenset[str] = frozenset()
    lines: int = 0
    escape: Literal["double", "backslash"] = "double"


def column_names(path: str) -> list[str]:
    headers = filter(None, map(_read_header, find_sources([path], "DATA")))
    return next(headers, _Header([])).names


def take_sample(paths: list[str], prefix: str = "column") -> FileSample:
    """Blocks from all over the files, which are often sorted. `prefix` is for made-up names."""
    data = paths[0]
    if is_split_binary(data):
        raise UserError(f"{data} is split-binary data. See docs/how-to/nvidia.md for its config.")
    sources = find_sources(paths, "DATA")
    places = np.linspace(0, len(sources) - 1, min(len(sources), _BLOCKS))
    sources = [sources[round(at)] for at in places]
    headers = list(filter(None, map(_read_header, sources)))
    if not headers:
        raise UserError(f"{data} has no rows. Give a file that does.")
    header, optional = _merged(headers, prefix)
    names = [*header.names, *(n for n in sources[0].partition_values if n not in header.names)]
    usable = [
        name
        for name in names
        if name and names.count(name) == 1 and name not in header.nested
        if not re.fullmatch(r"__\w+__", name)
    ]
    listed_columns = header.names if header.is_generated else None
    separators = dict.fromkeys(header.lists, LIST_SEPARATOR)
    options = FileOptions(columns=listed_columns, escape=header.escape, optional_columns=optional)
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
    return FileSample(
        columns=columns,
        listed_columns=listed_columns,
        lists=set(header.lists),
        unreadable=unreadable,
        bad_rows=bad_rows,
        names=header.names,
        header_lines=header.lines,
        escape=None if header.escape == "double" else header.escape,
        optional_columns=optional,
    )


def _merged(headers: list[_Header], prefix: str) -> tuple[_Header, list[str]]:
    """The first header with the columns that later files add, and the columns that some lack."""
    first = headers[0]
    if any(own.escape == "backslash" for own in headers):
        first = replace(first, escape="backslash")
    if first.is_generated:
        return replace(first, names=[name.replace("column", prefix) for name in first.names]), []
    known = [set(map(folded, own.names)) for own in headers]
    alike = [own for own, names in zip(headers, known, strict=True) if names & known[0]]
    added = {folded(name): name for own in alike for name in own.names}
    names = first.names + [name for key, name in added.items() if key not in known[0]]
    lists = frozenset().union(*(own.lists for own in alike))
    nested = frozenset().union(*(own.nested for own in alike))
    shared = set.intersection(*(own for own in known if own & known[0]), known[0])
    optional = [name for name in dict.fromkeys(names) if name and folded(name) not in shared]
    return replace(first, names=names, lists=lists, nested=nested), optional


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
    options = FileOptions(escape="backslash" if _ESCAPED_QUOTE.search(head) else "double")
    readings = {own: read_lines(head, own, options, 0, 200) for own in SEPARATORS}
    lines = readings[likeliest_separator(readings)]
    if not lines:
        return None
    first = first_full_line(lines)
    # A spreadsheet pads its titles to the table's width.
    filled = (own for own in lines if sum(map(bool, own.cells)) > len(first.cells) / 2)
    below = next(filled, first)
    if len(below.cells) == len(first.cells) and not any(map(_NUMBER.fullmatch, below.cells)):
        first = below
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
        return _Header(first.cells, lines=first.next_number, escape=options.escape)
    width = len(first.cells)
    is_criteo = width == len(synthetic_logs.COLUMNS) and first.cells[0] in ("0", "1")
    names = synthetic_logs.COLUMNS if is_criteo else [f"column{at + 1}" for at in range(width)]
    return _Header(names, is_generated=True, escape=options.escape)
