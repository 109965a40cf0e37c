"""The grammar of delimited text, for detection and for blocks that Arrow cannot take."""

import re
from dataclasses import dataclass
from functools import cached_property

# Stands in for a separator of several bytes, since Arrow takes one.
STAND_IN = b"\x1f"
_QUOTED = rb'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class TextRecord:
    cells: list[bytes] | None  # None if a quote is out of place
    end: int
    unclosed: bool = False  # a quote is still open where the data ends


@dataclass(frozen=True)
class Dialect:
    written_separator: bytes
    quoting: bool

    @classmethod
    def of(cls, separator: str, quoting: bool | None) -> "Dialect":
        written = separator.encode()
        return cls(written, len(written) == 1 if quoting is None else quoting)

    @property
    def separator(self) -> bytes:
        return self.written_separator if len(self.written_separator) == 1 else STAND_IN

    def normalized(self, data: bytes) -> bytes:
        if self.separator == self.written_separator:
            return data
        return data.replace(self.written_separator, STAND_IN)

    def regular_record(self, width: int) -> re.Pattern[bytes]:
        """Matches a record of `width` cells that Arrow reads as this grammar does."""
        separator = re.escape(self.separator)
        cell = rb"[^%b\r\n]*+" % separator
        if self.quoting:
            cell = rb'(?:%b|(?!%b")%b)' % (_QUOTED, self._padding, cell)
        return re.compile(rb"(?:%b%b){%d}%b\r?\n" % (cell, separator, width - 1, cell))

    @property
    def simple_quoting(self) -> str:
        """An RE2 pattern for blocks whose quotes are unpadded, closed and within one line."""
        separator = rf"\x{self.separator[0]:02x}"
        padding = self._padding.decode()
        plain = rf'{padding}(?:[^" \t\r\n{separator}][^\r\n{separator}]*)?'
        return rf'\A(?:(?:"(?:[^"\r\n]|"")*"|{plain})(?:{separator}|\r?\n))*\z'

    def split(self, data: bytes, start: int) -> TextRecord:
        """The record at `start`. After a stray quote, only its first line is consumed."""
        line_end = data.find(b"\n", start) + 1 or len(data)
        line = data[start:line_end]
        if not self.quoting or b'"' not in line:
            return TextRecord(line.rstrip(b"\r\n").split(self.separator), line_end)
        cells, at = [], start
        while match := self._cell.match(data, at):
            quoted, plain, ending = match.groups()
            cells.append(
                plain.rstrip(b"\r") if quoted is None else quoted[1:-1].replace(b'""', b'"')
            )
            at = match.end()
            if ending != self.separator:
                return TextRecord(cells, at)
        return TextRecord(None, line_end, unclosed=not self._closed.match(data, at))

    def join(self, cells: list[bytes]) -> bytes:
        return self.separator.join(b'"%b"' % cell.replace(b'"', b'""') for cell in cells) + b"\n"

    @property
    def _padding(self) -> bytes:
        return b"[%b]*" % b" \t".replace(self.separator, b"")

    @cached_property
    def _closed(self) -> re.Pattern[bytes]:
        return re.compile(self._padding + _QUOTED)

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        separator, padding = re.escape(self.separator), self._padding
        return re.compile(
            rb'(?:%b(%b)%b\r*|(?!%b")([^%b\n]*+))(%b|\n|\Z)'
            % (padding, _QUOTED, padding, padding, separator, separator)
        )
