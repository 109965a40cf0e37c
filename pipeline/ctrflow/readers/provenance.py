"""Which rows of which files went where, so that a model is never evaluated on its training rows.

A text file is known by its first 16 KB of rows and a sketch of those from 128 to 256 KB, and a
Parquet file by its footer and the bytes at both ends. So moving, compressing or appending to a file
does not hide it.
"""

import hashlib
import heapq
import zlib
from collections.abc import Iterable, Sequence
from typing import IO

from ctrflow.errors import UserError
from ctrflow.readers.layout import InputFile
from ctrflow.readers.streams import open_text
from ctrflow.schema.lineage import Content, Cut, ReadFile

_SAMPLE_BYTES = 16 << 10
_MIN_ROW_BYTES = 2 << 10  # of rows in the sample, below which it is mostly a header
_PREFIX_BYTES = [64 << doubling for doubling in range(9)]  # up to 16 KB
_LATER_START, _LATER_STOP = 128 << 10, 256 << 10
_RUN_LINES, _RUNS_KEPT = 4, 8


def record_of(file: InputFile, span: range, cut: Cut | None) -> ReadFile:
    sample, content = (_of_parquet if file.layout.format == "parquet" else _of_text)(file)
    return ReadFile(
        path=file.source.path,
        sample=_digest(sample),
        first_row=span.start,
        rows=len(span),
        cut=cut,
        content=content,
    )


def trained_on(training: Iterable[ReadFile], held_out: Iterable[ReadFile]) -> list[ReadFile]:
    """The files whose held-out rows are, at least in part, among a model's training rows."""
    alike: dict[str, list[ReadFile]] = {}
    for file in training:
        for key in _keys(file):
            alike.setdefault(key, []).append(file)
    return [
        file
        for file in held_out
        if any(
            _is_same(used, file) and not _was_held_out(used, file)
            for key in _keys(file)
            for used in alike.get(key, [])
        )
    ]


def with_content(records: list[ReadFile], files: Sequence[InputFile]) -> list[ReadFile]:
    """Complete the records of a version 1 dataset from its input files, if they are unchanged."""
    lacking = {record.path for record in records if not record.content}
    found = {}
    for file in (file for file in files if file.source.path in lacking):
        try:
            file.source.check_unchanged()
            record = record_of(file, range(0), None)
        except UserError:  # it is then identified by its sample alone
            continue
        found[record.path, record.sample] = record.content
    return [
        rec.model_copy(update={"content": rec.content or found.get((rec.path, rec.sample))})
        for rec in records
    ]


def _keys(file: ReadFile) -> list[str]:
    return [file.sample, *(file.content.prefixes[:1] if file.content else ())]


def _is_same(used: ReadFile, held_out: ReadFile) -> bool:
    then, now = used.content, held_out.content
    if then and now and then.prefixes and now.prefixes:
        diverges = then.later and now.later and set(then.later).isdisjoint(now.later)
        shorter = min(len(then.prefixes), len(now.prefixes))
        return then.prefixes[:shorter] == now.prefixes[:shorter] and not diverges
    if used.sample != held_out.sample:
        return False
    if all(content.sample_tells for content in (then, now) if content):
        return True
    # Only the headers are known to agree. A copy has as many rows, and a log grows in its place.
    return used.rows == held_out.rows or (used.path == held_out.path and used.rows < held_out.rows)


def _was_held_out(used: ReadFile, held_out: ReadFile) -> bool:
    then, now = used.cut, held_out.cut
    if then is None or now is None or then.by != now.by or now.start < then.start - 1e-12:
        return False
    return now.by == "time" or (then.seed, used.first_row) == (now.seed, held_out.first_row)


def _of_text(file: InputFile) -> tuple[bytes, Content]:
    layout = file.layout
    with file.source.open() as raw:
        sample = raw.read(_SAMPLE_BYTES)
    with open_text(file.source, layout) as stream:
        stream.skip_to(layout.start)
        rows = stream.read(_LATER_STOP)
    lines = rows[_LATER_START:].split(b"\n")[1:-1] if len(rows) == _LATER_STOP else []
    runs = {
        zlib.crc32(b"\n".join(lines[at : at + _RUN_LINES]))
        for at in range(len(lines) - _RUN_LINES + 1)
    }
    sampled_rows = len(sample.decode(layout.encoding, "ignore").encode()) - layout.start
    return sample, Content(
        prefixes=tuple(_digest(rows[:size]) for size in _PREFIX_BYTES if size <= len(rows)),
        later=tuple(heapq.nsmallest(_RUNS_KEPT, runs)),
        sample_tells=len(sample) < _SAMPLE_BYTES or sampled_rows >= _MIN_ROW_BYTES,
    )


def _of_parquet(file: InputFile) -> tuple[bytes, Content]:
    """It begins with a single column, and its footer has each column's sizes and ranges."""
    with file.source.open() as stream:
        head, size = stream.read(_SAMPLE_BYTES), stream.seek(0, 2)
        tail = _last_bytes(stream, size, _SAMPLE_BYTES)
        footer_bytes = int.from_bytes(tail[-8:-4], "little")
        ending = _last_bytes(stream, size, footer_bytes + _SAMPLE_BYTES)
    has_rows = footer_bytes + _MIN_ROW_BYTES <= _SAMPLE_BYTES
    if asked := file.source.rows_asked:  # a table's file may hold other days too
        head += repr(asked).encode()
    return head + tail, Content(prefixes=(_digest(head + ending),), later=(), sample_tells=has_rows)


def _last_bytes(stream: IO[bytes], size: int, count: int) -> bytes:
    stream.seek(max(size - count, 0))
    return stream.read()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
