"""Tables on disk, in blocks of rows and columns, so that no writer or reader needs a whole one."""

import hashlib
import json
import mmap
import os
import resource
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.transform.texts import Array

_CHUNK_BYTES = 64 << 20
_FOLDERS = {"weight": "tables", "state": "state"}

Part = Literal["weight", "state"]  # a table's rows, or their optimizer state


@dataclass(frozen=True)
class Region:
    table: str
    rows: range
    columns: range


class Shard(Protocol):
    """A region of a table that this process holds. Rows are numbered as in the whole table."""

    @property
    def region(self) -> Region: ...

    @property
    def is_copy(self) -> bool:
        """Whether another rank holds the same region, and saves it."""

    def width(self, part: Part) -> int: ...

    def read(self, part: Part, rows: range) -> Array: ...

    def write(self, part: Part, rows: range, values: Array) -> None: ...


class Chunk(BaseModel):
    table: str
    rows: tuple[int, int]
    columns: tuple[int, int]
    file: str
    sha256: str


def write_tensors(path: UPath, tensors: Mapping[str, Array]) -> str:
    """Returns the file's SHA-256."""
    data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()})
    storage.make_folder(path.parent)
    with path.open("wb") as stream:
        stream.write(data)
        if storage.is_local(path):  # older files are deleted once these are written
            stream.flush()
            os.fsync(stream.fileno())
    return hashlib.sha256(data).hexdigest()


def read_tensors(path: UPath) -> dict[str, Array]:
    return safetensors.numpy.load(path.read_bytes())


def blocks(rows: range, width: int) -> Iterator[range]:
    step = max(_CHUNK_BYTES // (4 * width), 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def chunk_file(part: Part, table: int, rows: range, columns: range) -> str:
    return f"{_FOLDERS[part]}/{table}/{rows.start}-{columns.start}.safetensors"


def write_chunks(
    folder: UPath, shards: Iterable[Shard], tables: list[str], part: Part
) -> Iterator[Chunk]:
    for shard in shards:
        if shard.is_copy or not shard.width(part):
            continue
        table, columns = shard.region.table, shard.region.columns
        for rows in blocks(shard.region.rows, shard.width(part)):
            file = chunk_file(part, tables.index(table), rows, columns)
            yield Chunk(
                table=table,
                rows=(rows.start, rows.stop),
                columns=(columns.start, columns.stop),
                file=file,
                sha256=write_tensors(folder / file, {part: shard.read(part, rows)}),
            )


def open_chunk(folder: UPath, chunk: Chunk) -> Array:
    """Memory-mapped where the folder is local. safetensors' own NumPy reader copies."""
    data: bytes | mmap.mmap
    if storage.is_local(folder):
        with (folder / chunk.file).open("rb") as stream:
            data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        data = (folder / chunk.file).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    (entry,) = json.loads(data[8:start]).values()
    return np.frombuffer(data, np.float32, offset=start).reshape(entry["shape"])


def allow_open_chunks(count: int) -> None:
    """Each mapping holds a file descriptor, and the usual limit ends at 64 GB of chunks."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and count > soft // 2:
        with suppress(ValueError):  # if the system refuses, opening says so
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + count, hard), hard))


def read_region(folder: UPath, chunks: Iterable[Chunk], region: Region, width: int) -> Array:
    """`width` values for each of a region's rows, however the chunks were cut."""
    result = np.zeros((len(region.rows), width), np.float32)
    for chunk in chunks:
        rows, columns = _overlap(region.rows, chunk.rows), _overlap(region.columns, chunk.columns)
        if chunk.table != region.table or not rows or not columns:
            continue
        stored = open_chunk(folder, chunk)[_within(rows, chunk.rows[0])]
        target = result[_within(rows, region.rows.start)]
        stored_columns = len(range(*chunk.columns))
        if chunk.columns == (region.columns.start, region.columns.stop):
            target[:] = stored
        elif stored.shape[1] < stored_columns or width < len(region.columns):
            # Row-wise Adagrad's state is a mean over the columns.
            target += stored * np.float32(len(columns) / len(region.columns))
        else:  # Adam's has two runs of the columns
            picked = stored.reshape(len(rows), -1, stored_columns)
            runs = target.reshape(len(rows), -1, len(region.columns))
            into = _within(columns, region.columns.start)
            runs[..., into] = picked[..., _within(columns, chunk.columns[0])]
    return result


def _overlap(span: range, stored: tuple[int, int]) -> range:
    return range(max(span.start, stored[0]), min(span.stop, stored[1]))


def _within(span: range, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)
