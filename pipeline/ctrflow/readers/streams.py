"""A text file as a stream of UTF-8, whatever it was saved as."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from ctrflow.errors import UserError
from ctrflow.readers.layout import MAX_LINE_BYTES, FileLayout
from ctrflow.readers.sources import Source

_STEP = 1 << 16
_AS_UTF_8 = ("utf-8", "utf-8-sig", "ascii")


def file_encoding(head: bytes, declared: str | None) -> str:
    """A byte order mark, or the zeros of UTF-16 and UTF-32, outrank the setting."""
    shown = json.detect_encoding(head)
    encoding = declared if declared and shown == "utf-8" else shown
    return "utf-8" if encoding in _AS_UTF_8 else encoding


def decode_cell(value: bytes) -> str:
    """Value by value, since logs mix encodings, and one byte must not garble the other rows."""
    if value.isascii():
        return value.decode()
    from bs4.dammit import UnicodeDammit

    return str(UnicodeDammit(value, ["utf-8", "windows-1252", "latin-1"]).unicode_markup)


def can_seek(source: Source, layout: FileLayout) -> bool:
    return not source.compression and layout.encoding == "utf-8" and not layout.carriage_returns


class TextStream:
    def __init__(self, raw: IO[bytes], source: Source, layout: FileLayout) -> None:
        self.position = 0
        self._raw, self._source, self._layout = raw, source, layout
        self._pending = b""

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes, unless the file ends first."""
        parts, have = [self._pending] if self._pending else [], len(self._pending)
        while have < size and (chunk := self._next(size - have)):
            parts.append(chunk)
            have += len(chunk)
        data = b"".join(parts)
        data, self._pending = data[:size], data[size:]
        self.position += len(data)
        return data

    def rest_of_line(self) -> bytes:
        parts: list[bytes] = []
        while chunk := self.read(_STEP):
            line, newline, after = chunk.partition(b"\n")
            parts.append(line + newline)
            if newline:
                self._pending = after + self._pending
                self.position -= len(after)
                break
            if len(parts) * _STEP > MAX_LINE_BYTES:
                raise line_too_long(self._source, self.position)
        return b"".join(parts)

    def line_start(self, position: int) -> int:
        """Of the first line from `position` on."""
        self.skip_to(position - 1)
        self.rest_of_line()
        return self.position

    def skip_to(self, position: int) -> None:
        if can_seek(self._source, self._layout):
            self._raw.seek(position)
            self.position, self._pending = position, b""
        else:
            self.read(position - self.position)

    def count_lines_to(self, position: int) -> int:
        lines = 0
        while chunk := self.read(min(position - self.position, 1 << 22)):
            lines += chunk.count(b"\n")
        return lines

    def _next(self, size: int) -> bytes:
        try:
            data = self._raw.read(size)
        except UnicodeError as error:
            raise UserError(
                f"{self._source} is not {self._layout.encoding} text ({error}). Set its "
                "encoding in the config, as data.encoding, or save it as UTF-8."
            ) from None
        return data.replace(b"\r", b"\n") if self._layout.carriage_returns else data


@contextmanager
def open_text(source: Source, layout: FileLayout) -> Iterator[TextStream]:
    with source.open() as raw:
        if layout.encoding != "utf-8":
            raw = pa.transcoding_input_stream(pa.input_stream(raw), layout.encoding, "utf-8")
        yield TextStream(raw, source, layout)


def line_too_long(source: Source, position: int) -> UserError:
    return UserError(
        f"{source} has a line of more than {MAX_LINE_BYTES >> 20} MB, near byte {position:,}. "
        "Check that it is delimited text or JSON Lines, with one row a line."
    )
