"""Scratch files, in Arrow's IPC format: tasks write numbered parts, and later tasks pick theirs."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.transform.texts import Array

_BUFFER_BYTES = 1 << 20


def write_parts(path: UPath, schema: pa.Schema, parts: Iterable[pa.RecordBatch]) -> None:
    # Unbuffered, each column of each part would be a system call.
    with (
        pa.BufferedOutputStream(_open(path, "wb"), _BUFFER_BYTES) as stream,
        pa.ipc.new_file(stream, schema) as writer,
    ):
        for part in parts:
            writer.write_batch(part)


def write(path: UPath, batch: pa.RecordBatch) -> None:
    write_parts(path, batch.schema, [batch])


def read(path: UPath, part: int = 0, column: str | None = None) -> pa.RecordBatch:
    with _open(path, "rb") as stream:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if column:
            options.included_fields = [pa.ipc.open_file(stream).schema.get_field_index(column)]
        return pa.ipc.open_file(stream, options=options).get_batch(part)


def grouped(part_of_row: Array, parts: int) -> tuple[Array, list[tuple[int, int]]]:
    """An order that brings each part's rows together, and where each part starts and stops."""
    narrow = part_of_row.astype(np.min_scalar_type(parts))  # NumPy radix-sorts narrow keys
    stops = np.cumsum(np.bincount(part_of_row, minlength=parts)).tolist()
    return np.argsort(narrow, kind="stable"), list(pairwise([0, *stops]))


def _open(path: UPath, mode: str) -> pa.NativeFile:
    if storage.is_local(path):
        if mode == "wb":
            path.unlink(missing_ok=True)  # it may be a hard link into the cache
        return pa.OSFile(path.path, mode)
    return pa.PythonFile(path.fs.open(path.path, mode, cache_type="none"), mode[0])
