"""Parsing a block of delimited text.

A kernel splits a large block without quotes, and Arrow reads any other regular one. The rest are
first repaired record by record, which also finds the line of each bad row.
"""

import codecs
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ctrflow.arrays import with_dictionary
from ctrflow.readers import kernels
from ctrflow.readers.blocks import BadRow, Block, bad_row, convert_cells, good_block, make_block
from ctrflow.readers.cells import Cells
from ctrflow.readers.layout import MAX_LINE_BYTES, FileLayout, ReadSpec
from ctrflow.readers.streams import decode_cell
from ctrflow.readers.text.records import Dialect, TextRecord

_CACHE_SIZED = 1 << 20  # Arrow parses twice as fast in steps that fit the CPU's cache


@dataclass
class _Repaired:
    records: list[bytes] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    malformed: list[BadRow] = field(default_factory=list)
    open_from: int | None = None  # the line of a record that the next block completes


class TextParser:
    def __init__(self, layout: FileLayout, spec: ReadSpec) -> None:
        self.layout, self.spec = layout, spec
        self.dialect = Dialect.of(layout.separator, spec.options)
        self.width = len(layout.header)
        self.named_width = max(at for at, name in enumerate(layout.header) if name) + 1

    def parse(self, written: bytes, *, is_last: bool) -> tuple[Block, bytes]:
        """Parse whole lines. Also returns the lines of a record whose quote is still open."""
        data = written
        if len(self.dialect.written_separator) > 1 or (self.dialect.escapes and b"\\" in data):
            data = self.dialect.standardized(data)
        has_quotes = self.dialect.quoting and b'"' in data
        if (not has_quotes or self._quotes_are_simple(data)) and not self._may_repeat_header(data):
            with suppress(pa.ArrowInvalid):
                cells = None if has_quotes else self._split(data)
                cells = cells or self._read(data, quotes=has_quotes, typed=True)
                if not cells.problems:
                    return good_block(cells), b""
        result = self._repair(written, is_last)
        cells = self._read(b"".join(result.records), quotes=True, typed=False)
        block = make_block(
            cells,
            lambda row: (result.lines[row], self._as_written(result.records[row])),
            result.malformed,
        )
        if result.open_from is None:
            return block, b""
        return block, written.split(b"\n", result.open_from)[-1]

    def _quotes_are_simple(self, data: bytes) -> bool:
        """Unpadded, closed and within one line. Arrow would take a stray one for text."""
        separator = rf"\x{self.dialect.separator[0]:02x}"
        padding = b" \t".replace(self.dialect.separator, b"").decode()
        plain = rf'[{padding}]*(?:[^" \t\r\n{separator}][^\r\n{separator}]*)?'
        pattern = rf'\A(?:(?:"(?:[^"\r\n]|"")*"|{plain})(?:{separator}|\r?\n))*\z'
        return bool(pc.match_substring_regex(pa.scalar(data, pa.large_binary()), pattern).as_py())

    def _may_repeat_header(self, data: bytes) -> bool:
        """Files that were joined end to end. With a label or a number, the parse itself tells."""
        if self.spec.label or self.spec.numbers:
            return False
        return self.dialect.separator.join(name.encode() for name in self.layout.header) in data

    def _split(self, data: bytes) -> Cells | None:
        if not kernels.are_worth_loading(len(data)):
            return None
        # Arrow drops a byte order mark and blank lines, which the kernel would take for cells.
        if self.width == 1 or data.startswith(codecs.BOM_UTF8):
            return None
        from ctrflow.readers.kernels.cells import split_lines

        positions = self.layout.positions
        columns = split_lines(data, self.dialect.separator, self.width, [*positions.values()])
        if not columns:
            return None
        raw = dict(zip(positions, columns, strict=True))
        raw |= {name: self._as_numbers(raw[name]) for name in self.spec.numbers if name in raw}
        return convert_cells(raw, len(columns[0]), self.spec, self.layout, as_encoded=True)

    def _as_numbers(self, column: pa.DictionaryArray) -> pa.DictionaryArray:
        """It stays text unless all its values are plain numbers."""
        if self.layout.decimal == ".":
            markers = pa.array(["", *self.spec.options.missing], pa.binary())
            present = pc.if_else(pc.is_in(column.dictionary, markers), None, column.dictionary)
            with suppress(pa.ArrowInvalid):
                return with_dictionary(column, present.cast(pa.float64()))
        return column

    def _read(self, data: bytes, *, quotes: bool, typed: bool) -> Cells:
        numbers = self.spec.numbers if typed else []
        types = {
            str(at): pa.float64() if name in numbers else pa.binary()
            for name, at in self.layout.positions.items()
        }
        if not data:
            table = pa.schema(types).empty_table()
        else:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    column_names=[str(at) for at in range(self.width)],
                    use_threads=False,
                    block_size=_CACHE_SIZED if typed else 4 * MAX_LINE_BYTES,
                ),
                csv.ParseOptions(
                    delimiter=self.dialect.separator.decode(),
                    quote_char='"' if quotes else False,
                    newlines_in_values=not typed,
                ),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=["", *self.spec.options.missing],
                    decimal_point=self.layout.decimal,
                ),
            )
        raw = {name: table[str(at)] for name, at in self.layout.positions.items()}
        return convert_cells(raw, len(table), self.spec, self.layout)

    def _repair(self, written: bytes, is_last: bool) -> _Repaired:
        result = _Repaired()
        for record in self.dialect.records(self.dialect.standardized(written)):
            if record.unclosed and not is_last:
                result.open_from = record.line
                break
            if self._is_plain_row(record):
                result.records.append(record.text)
                result.lines.append(record.line)
            elif problem := self._normalize(record, result):
                if b'\\"' in record.text and self.dialect.quoting and not self.dialect.escapes:
                    setting = f"{self.spec.section}.escape: backslash"
                    problem = f'{problem.partition(" (")[0]} (if \\" is a quote, set {setting})'
                result.malformed.append(
                    bad_row(record.line, problem, self._as_written(record.text))
                )
        return result

    def _is_plain_row(self, record: TextRecord) -> bool:
        """One full line that is not blank, cannot be the header, and that Arrow reads as it is."""
        line = record.text.removesuffix(b"\n").removesuffix(b"\r")
        return (
            len(record.cells or ()) == self.width
            and b"\n" not in line
            and b"\r" not in line
            and bool(line.strip(self.dialect.separator + b' "\t'))
            and not line.lstrip(b' "\xef\xbb\xbf').startswith(self.layout.header[0].encode())
            and (self.dialect.quoting or b'"' not in line)
        )

    def _normalize(self, record: TextRecord, result: _Repaired) -> str | None:
        """Keep an irregular record in regular form, or drop a blank one, or say what is wrong."""
        cells, text, quoting = record.cells, record.text, f"{self.spec.section}.quoting"
        if cells is None:
            return (
                f"a quote is not closed at a cell's end (if quotes are text, set {quoting}: false)"
            )
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or stripped == [b"\x1a"]:
            if self.spec.label or not text.strip() or len(cells) != self.width:
                return None
        elif [decode_cell(cell).lstrip("\ufeff") for cell in stripped] == self.layout.header:
            return None
        if len(cells) < self.named_width or any(stripped[self.width :]):
            return f"the row has {len(cells)} cells, not {self.named_width}"
        counts = [line.count(self.dialect.separator) + 1 for line in text.splitlines()]
        spans_rows = len(counts) > 1 and set(counts) == {self.width} and self.width > 1
        if spans_rows and self.spec.options.quoting is None:
            return f"a quote spans lines that look like rows (set {quoting} to true or false)"
        result.records.append(self.dialect.join((cells + [b""] * self.width)[: self.width]))
        result.lines.append(record.line)
        return None

    def _as_written(self, text: bytes) -> bytes:
        return text.replace(self.dialect.separator, self.dialect.written_separator)
