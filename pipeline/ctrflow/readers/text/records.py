"""Delimited text record by record, for the header and for blocks that Arrow cannot take."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from ctrflow.config.files import FileOptions
from ctrflow.readers.layout import MAX_LINE_BYTES

_STAND_IN = b"\x1f"  # for a separator of several bytes, since Arrow and `csv` take one
_HIDDEN_CR = "\u010d"  # no byte decodes to it. `csv` would end a record at a carriage return

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class TextRecord(NamedTuple):
    cells: list[bytes] | None  # None if a quote is out of place
    line: int  # from 0
    text: bytes
    unclosed: bool = False  # a quote is still open where the data ends


@dataclass(frozen=True)
class Dialect:
    written_separator: bytes
    quoting: bool
    escapes: bool

    @classmethod
    def of(cls, separator: str, options: FileOptions) -> "Dialect":
        written, quoting = separator.encode(), options.quoting
        quoting = len(written) == 1 if quoting is None else quoting
        return cls(written, quoting, quoting and options.escape == "backslash")

    @property
    def separator(self) -> bytes:
        return self.written_separator if len(self.written_separator) == 1 else _STAND_IN

    def standardized(self, data: bytes) -> bytes:
        """Line for line as RFC 4180 has it: quotes are doubled, and nothing pads a quoted cell."""
        if self.separator != self.written_separator:
            data = data.replace(self.written_separator, _STAND_IN)
        padding = b" \t".replace(self.separator, b"")
        if not self.quoting or not (self.escapes or _may_be_padded(data, padding)):
            return data
        # Spark escapes within quotes alone, where Arrow and `csv` would drop every backslash.
        # A block may end inside such a cell.
        quoted = rb'"(?:[^"\\]++|\\.|"")*+(?:"|\Z)' if self.escapes else rb'"(?:[^"]++|"")*+"'
        separator = re.escape(self.separator)
        cell = rb"(?<![^%b\n])[%b]*+(%b)[%b]*+\r*+(?![^%b\n])"
        pattern = re.compile(cell % (separator, padding, quoted, padding, separator), re.DOTALL)
        return pattern.sub(_unescaped if self.escapes else itemgetter(1), data)

    def records(self, standardized: bytes) -> Iterator[TextRecord]:
        """A stray quote costs only its own line."""
        lines, at = io.BytesIO(standardized).readlines(), 0
        while at < len(lines):
            if self.quoting and b'"' in lines[at]:
                record = self._quoted(lines, at)
            else:
                record = TextRecord(lines[at].rstrip(b"\r\n").split(self.separator), at, lines[at])
            at += record.text.count(b"\n", 0, -1) + 1
            yield record

    def join(self, cells: list[bytes]) -> bytes:
        return self.separator.join(b'"%b"' % cell.replace(b'"', b'""') for cell in cells) + b"\n"

    def _quoted(self, lines: list[bytes], at: int) -> TextRecord:
        """Latin-1 carries the bytes through `csv` as they are."""
        rest = (_for_csv(lines[n]) for n in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=self.separator.decode(), strict=True)
        try:
            cells = [cell.replace(_HIDDEN_CR, "\r").encode("latin-1") for cell in next(reader)]
        except csv.Error as error:
            return TextRecord(None, at, lines[at], unclosed="end of data" in str(error))
        return TextRecord(cells, at, b"".join(lines[at : at + reader.line_num]))


def _may_be_padded(data: bytes, padding: bytes) -> bool:
    """It spares most files the pattern, which is many times slower."""
    if b'"' not in data:
        return False
    is_beside = (b'%c"' % own in data or b'"%c' % own in data for own in padding)
    return any(is_beside) or data.count(b'"\r') > data.count(b'"\r\n')


def _for_csv(line: bytes) -> str:
    return line.decode("latin-1").replace("\r", _HIDDEN_CR).replace(f"{_HIDDEN_CR}\n", "\r\n")


def _unescaped(cell: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\(?:(")|(\\))', rb"\1\1\2", cell[1]) if b"\\" in cell[1] else cell[1]
