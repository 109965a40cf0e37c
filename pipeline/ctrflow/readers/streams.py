"""A text file as a stream of UTF-8, whatever it was saved as."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from ctrflow.errors import UserError
from ctrflow.readers.layout import MAX_LINE_BYTES, FileLayout
from ctrflow.readers.sources import Source

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_STEP = 1 << 16


def detect_encoding(head: bytes, declared: str | None) -> str:
    """UTF-8 also stands for Windows-1252, which is told from it value by value."""
    if marked := next((name for bom, name in _BOMS.items() if head.startswith(bom)), None):
        return marked
    if declared:
        return "utf-8" if declared in ("utf-8-sig", "ascii") else declared
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[0::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return name
    return "utf-8"


def decode_legacy(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        try:
            return value.decode("cp1252")
        except UnicodeDecodeError:
            return value.decode("latin-1")


def can_seek(source: Source, layout: FileLayout) -> bool:
    return not source.compression and layout.encoding == "utf-8" and not layout.carriage_returns


class TextStream:
    def __init__(self, raw: IO[bytes], source: Source, layout: FileLayout) -> None:
        self.position = 0
        self._raw, self._source, self._layout = raw, source, layout
        self._pending = b""
        is_utf8 = layout.encoding == "utf-8"
        self._decoder = None if is_utf8 else codecs.getincrementaldecoder(layout.encoding)()

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes, unless the file ends first."""
        parts, have = [self._pending] if self._pending else [], len(self._pending)
        while have < size and (chunk := self._next(size - have)) is not None:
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

    def _next(self, size: int) -> bytes | None:
        raw = data = self._raw.read(size)
        if self._decoder:
            try:
                data = self._decoder.decode(raw, final=not raw).encode()
            except UnicodeError as error:
                raise UserError(
                    f"{self._source} is not {self._layout.encoding} text ({error}). Set its "
                    "encoding in the config, as data.encoding, or save it as UTF-8."
                ) from None
        if not raw and not data:
            return None
        return data.replace(b"\r", b"\n") if self._layout.carriage_returns else data


@contextmanager
def open_text(source: Source, layout: FileLayout) -> Iterator[TextStream]:
    with source.open() as raw:
        yield TextStream(raw, source, layout)


def line_too_long(source: Source, position: int) -> UserError:
    return UserError(
        f"{source} has a line of more than {MAX_LINE_BYTES >> 20} MB, near byte {position:,}. "
        "Check that it is delimited text or JSON Lines, with one row a line."
    )
