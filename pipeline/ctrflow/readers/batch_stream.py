"""Reading rows by the count, whatever the blocks that they come in."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from upath import UPath

from ctrflow.readers.stored_parquet import REDO, check_rows, open_stored

BLOCK_ROWS = 1 << 16


class BatchStream:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        self._left: list[pa.RecordBatch] = []

    def take(self, rows: int) -> pa.RecordBatch:
        """The next rows; fewer only at the end."""
        while (not self._left or sum(map(len, self._left)) < rows) and (
            batch := next(self._batches, None)
        ) is not None:
            self._left.append(batch)
        joined = self._left[0] if len(self._left) == 1 else pa.concat_batches(self._left)
        self._left = [joined.slice(rows)]
        return joined.slice(0, rows)

    def blocks(self, rows: int) -> Iterator[pa.RecordBatch]:
        """The next rows, a block at a time."""
        while rows > 0 and len(block := self.take(min(rows, BLOCK_ROWS))):
            rows -= len(block)
            yield block


def parquet_batches(
    paths: Iterable[UPath], columns: list[str] | None = None, remedy: str = REDO
) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with open_stored(path, remedy, buffer_size=1 << 20) as parquet:
            rows = 0
            for batch in parquet.iter_batches(BLOCK_ROWS, columns=columns):
                rows += len(batch)
                yield batch if columns is None else batch.select(columns)
            check_rows(rows, parquet.metadata.num_rows)
