"""Reading raw logs of any format, as blocks of clean columns."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest

from ctrflow.errors import UserError
from ctrflow.readers.blocks import BadRow, Block
from ctrflow.readers.json_lines import JsonLinesParser, detect_json_lines
from ctrflow.readers.layout import MAX_LINE_BYTES, FileLayout, InputFile, ReadSpec
from ctrflow.readers.parquet import detect_parquet, read_parquet, row_group_ranges
from ctrflow.readers.sources import Source, find_sources
from ctrflow.readers.streams import can_seek, file_encoding, line_too_long, open_text
from ctrflow.readers.text.detect import detect_text
from ctrflow.readers.text.parse import TextParser

_HEAD_BYTES = 1 << 18


class CutInsideQuotes(Exception):
    """A range ends in the middle of a quoted cell, so its file must be read whole."""


@dataclass(frozen=True)
class FileRange:
    """The lines that start in a range of bytes, or a range of row groups, or a whole file."""

    file: InputFile
    start: int = 0
    stop: int | None = None


def inspect_files(
    patterns: list[str], spec: ReadSpec, setting: str, zone: str = "UTC"
) -> list[InputFile]:
    """Find the files, and check from their first lines that each has the spec's columns."""
    return [inspect_source(source, spec) for source in find_sources(patterns, setting, zone)]


def inspect_source(source: Source, spec: ReadSpec) -> InputFile:
    return InputFile(source, _detect(source, spec))


def read_head(source: Source, declared_encoding: str | None) -> tuple[bytes, FileLayout]:
    """The first whole lines as UTF-8, and the layout as far as it follows from the bytes."""
    with source.open() as raw:
        start = raw.read(4096)
    if start.startswith(b"PAR1"):
        return b"", FileLayout("parquet")
    layout = FileLayout("text", encoding=file_encoding(start, declared_encoding))
    with open_text(source, layout) as stream:
        head = stream.read(_HEAD_BYTES)
    if head.count(0) > len(head) / 500 + 2:  # text may have a stray NUL, and binary data has many
        raise UserError(
            f"{source} is not text, JSON Lines or Parquet, plain or in gzip, zstd, bzip2 or zip. "
            "Convert it, or leave it out."
        )
    layout = replace(layout, carriage_returns=head.count(b"\r") > 2 * head.count(b"\n"))
    with open_text(source, layout) as stream:
        head = stream.read(_HEAD_BYTES) + stream.rest_of_line()
    text = head.removeprefix(codecs.BOM_UTF8)
    if not text.strip():
        return b"", FileLayout("empty")
    # A comment above the objects is then a bad row, and not taken for a header.
    is_json = re.match(rb'((#|//|`).*\n)*\s*(\{\s*"|\[\s*\{)', text[:4096])
    return text, replace(layout, format="jsonl" if is_json else "text", start=len(head) - len(text))


def _detect(source: Source, spec: ReadSpec) -> FileLayout:
    head, layout = read_head(source, spec.options.encoding)
    if layout.format == "parquet":
        return detect_parquet(source, spec)
    if layout.format == "jsonl":
        return detect_json_lines(head, source, spec, layout)
    return detect_text(head, source, spec, layout) if head else layout


def cut(file: InputFile, spec: ReadSpec, size: int) -> list[FileRange]:
    """Ranges of about `size` bytes that can be read independently."""
    if file.layout.format == "parquet":
        return [FileRange(file, *groups) for groups in row_group_ranges(file.source, spec, size)]
    if file.source.size <= size or not can_seek(file.source, file.layout):
        return [FileRange(file)]
    starts = range(file.layout.start, file.source.size, size)
    return [FileRange(file, start, stop) for start, stop in zip_longest(starts, starts[1:])]


def read_range(file_range: FileRange, spec: ReadSpec, size: int) -> Iterator[Block]:
    source, layout = file_range.file.source, file_range.file.layout
    if layout.format == "empty":
        return
    if layout.format == "parquet":
        yield from read_parquet(file_range.file, spec, size, file_range.start, file_range.stop)
        return
    parser = (JsonLinesParser if layout.format == "jsonl" else TextParser)(layout, spec)
    with open_text(source, layout) as stream:
        # The range before reads the line in which this one starts.
        start, stop = file_range.start, file_range.stop
        start = stream.line_start(start) if start > layout.start else layout.start
        stop = stop and stream.line_start(stop)  # so that a block is read in one piece
        stream.skip_to(start)
        leftover = b""
        while stop is None or stream.position < stop:
            offset = stream.position - len(leftover)
            count = size if stop is None else stop - stream.position
            data = stream.read(max(count, len(leftover)))
            is_last = not data
            if not data.endswith(b"\n"):
                data += stream.rest_of_line()
            if not (data := leftover + data):
                return
            _check_line_lengths(data, source, offset)
            ended = data if data.endswith(b"\n") else data + b"\n"
            block, leftover = parser.parse(ended, is_last=is_last)
            if leftover and ended is not data:
                leftover = leftover[:-1]
            if leftover and file_range.stop is not None:
                raise CutInsideQuotes
            del data, ended
            share = stream.position / source.size if can_seek(source, layout) else 0.0
            yield replace(block, offset=offset, share_read=share)


def read_strictly(files: list[InputFile], spec: ReadSpec, size: int) -> Iterator[Block]:
    """Every row of the files, in order. A bad row is an error."""
    for file in files:
        for block in read_range(FileRange(file), spec, size):
            if block.bad_rows:
                raise UserError(f"{describe(file, block.offset, block.bad_rows[0])}\nFix the row.")
            yield block


@contextmanager
def locator(file: InputFile) -> Iterator[Callable[[int, BadRow], int]]:
    """Gives the line numbers of bad rows, in rising order. Only they need lines to be counted."""
    if file.layout.format == "parquet":
        yield lambda offset, bad: bad.line + 1
        return
    with open_text(file.source, file.layout) as stream:
        lines = 0

        def line_number(offset: int, bad: BadRow) -> int:
            nonlocal lines
            lines += stream.count_lines_to(offset)
            return lines + bad.line + 1

        yield line_number


def describe(file: InputFile, offset: int, bad: BadRow) -> str:
    unit = "row" if file.layout.format == "parquet" else "line"
    with locator(file) as line_number:
        return f"{file.source}, {unit} {line_number(offset, bad)}: {bad.problem}."


def _check_line_lengths(data: bytes, source: Source, offset: int) -> None:
    at = 0
    while len(data) - at > MAX_LINE_BYTES:
        end = data.rfind(b"\n", at, at + MAX_LINE_BYTES + 1)
        if end < 0:
            raise line_too_long(source, offset + at)
        at = end + 1
