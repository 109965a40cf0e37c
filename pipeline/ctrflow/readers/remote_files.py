"""Opening a file in an object store, so that little more is fetched than is read.

fsspec would fetch 50 MB ahead of each read, even of a first line or of one Parquet column.
"""

from typing import IO

from fsspec.caching import ReadAheadCache, register_cache
from upath import UPath

_LEAST_AHEAD, _MOST_AHEAD = 1 << 16, 1 << 24


class _GrowingReadAhead(ReadAheadCache):  # type: ignore[misc]
    """Each request doubles what was fetched, so a head costs few bytes and a file few requests."""

    name = "ctrflow-growing"

    def _fetch(self, start: int | None, end: int | None) -> bytes:
        self.blocksize = min(max(self.total_requested_bytes, _LEAST_AHEAD), _MOST_AHEAD)
        return bytes(super()._fetch(start, end))


register_cache(_GrowingReadAhead, clobber=True)


def open_remote(path: UPath, *, in_small_steps: bool) -> IO[bytes]:
    """A decompressor reads `in_small_steps`. The other readers ask for whole blocks."""
    cache = _GrowingReadAhead if in_small_steps else ReadAheadCache
    stream: IO[bytes] = path.fs.open(path.path, "rb", _LEAST_AHEAD, cache_type=cache.name)
    return stream
