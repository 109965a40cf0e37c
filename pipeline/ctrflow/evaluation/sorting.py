"""Sorting any number of records in bounded memory: sorted runs on disk, merged as they are read."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from ctrflow.transform.texts import Array

RUN_RECORDS = 1 << 20
_LEAST_RECORDS_PER_READ = 16


class SortedRecords:
    """Records of a uint64 `key` and other fields. Few enough of them never reach the disk."""

    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._waiting_count = 0
        self._runs: list[range] = []
        self._file: IO[bytes] | None = None
        self._type = np.dtype([])

    def add(self, key: Array, **fields: Array) -> None:
        columns = {"key": key, **fields}
        self._type = np.dtype([(name, values.dtype) for name, values in columns.items()])
        records = np.empty(len(key), self._type)
        for name, values in columns.items():
            records[name] = values
        self._waiting.append(records)
        self._waiting_count += len(records)
        if self._waiting_count >= RUN_RECORDS:
            self._spill()

    def blocks(self) -> Iterator[Array]:
        """All records by rising key, in blocks that are not empty. It may be read repeatedly."""
        if self._runs:
            self._spill()
            yield from self._merged()
        elif self._waiting_count:
            yield _sorted(self._waiting)

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="ctrflow-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if self._waiting_count:
            self._file.write(_sorted(self._waiting).view(np.uint8).data)
            self._file.flush()
            start = self._runs[-1].stop if self._runs else 0
            self._runs.append(range(start, start + self._waiting_count))
        self._waiting, self._waiting_count = [], 0

    def _merged(self) -> Iterator[Array]:
        step = max(RUN_RECORDS // len(self._runs) // 2, _LEAST_RECORDS_PER_READ)
        unread, heads = list(self._runs), [np.empty(0, self._type) for _ in self._runs]
        while any(unread) or any(map(len, heads)):
            for at, run in enumerate(unread):
                if run and len(heads[at]) < step:
                    heads[at], unread[at] = _joined([heads[at], self._read(run[:step])]), run[step:]
            # Nothing that is still on disk comes before this key.
            ends = [head["key"][-1] for head, run in zip(heads, unread, strict=True) if run]
            bound = min(ends, default=np.uint64(np.iinfo(np.uint64).max))
            cuts = [np.searchsorted(head["key"], bound, "right") for head in heads]
            yield _sorted([head[:cut] for head, cut in zip(heads, cuts, strict=True)])
            heads = [head[cut:] for head, cut in zip(heads, cuts, strict=True)]

    def _read(self, span: range) -> Array:
        assert self._file is not None
        size = self._type.itemsize
        data = os.pread(self._file.fileno(), len(span) * size, span.start * size)
        return np.frombuffer(data, self._type)


def _joined(parts: list[Array]) -> Array:
    """As bytes, since NumPy copies records field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _sorted(parts: list[Array]) -> Array:
    records = _joined(parts)
    return records.take(np.argsort(np.ascontiguousarray(records["key"])))
