"""Extending the vocabularies of a warm start's parent run, so that no id moves.

Values that are still too rare are carried from run to run with their counts, in `carried/`.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import from_texts, to_numpy, to_texts
from ctrflow.artifacts.damage import REBUILD
from ctrflow.etl import spill
from ctrflow.etl.column_steps import ColumnSteps
from ctrflow.etl.counting import COUNTS, shard_of
from ctrflow.etl.job import EtlJob, Extension
from ctrflow.readers.batch_stream import BLOCK_ROWS, parquet_batches
from ctrflow.transform.saved import TABLES
from ctrflow.transform.spec import Table
from ctrflow.transform.texts import Array, load_array


class ParentTable:
    def __init__(self, job: EtlJob, parent: Extension, name: str) -> None:
        transform = job.load_transform(parent.folder / "transform")
        index = job.config.vocabulary_tables.index(name)
        self.table: Table = transform.tables[name]
        self._vocabulary = transform.vocabularies[name]
        self._counts = load_array(transform.folder / TABLES / str(index) / "counts.npy")
        self._carried = _carried_path(job, parent.folder, name)
        self.may_grow = parent.may_grow

    @classmethod
    def of(cls, job: EtlJob, name: str) -> "ParentTable | None":
        return cls(job, job.parent, name) if job.parent else None

    @property
    def size(self) -> int:
        return len(self._counts)

    @property
    def present(self) -> int:
        return int(self._counts.sum()) + self.table.unknown_count

    def carried(self, shard: int, shards: int) -> Iterator[pa.RecordBatch]:
        for entries in parquet_batches([self._carried], remedy=REBUILD):
            yield entries.filter(shard_of(ColumnSteps(), entries["value"], shards) == shard).cast(
                COUNTS
            )

    def set_known_aside(self, entries: pa.RecordBatch, path: UPath) -> pa.RecordBatch:
        """Save the counts of the values that have an id, and return the others."""
        texts = to_texts(entries["value"])
        places = self._vocabulary.find(texts, texts.hashes())
        known = pa.record_batch({"place": places, "count": entries["count"]}).filter(places >= 0)
        spill.write(path, known)
        return entries.filter(places < 0)

    def entries(self, known: list[UPath]) -> Iterator[pa.RecordBatch]:
        """All values in the order of their ids, with the new rows counted in."""
        counts: Array = np.array(self._counts)
        for part in map(spill.read, known):
            counts[to_numpy(part["place"])] += to_numpy(part["count"])
        whole = pa.record_batch([from_texts(self._vocabulary.values), counts], COUNTS)
        return (whole.slice(start, BLOCK_ROWS) for start in range(0, len(whole), BLOCK_ROWS))


def write_carried(job: EtlJob, name: str, parts: Iterator[pa.RecordBatch]) -> None:
    path = _carried_path(job, job.out, name)
    storage.make_folder(path.parent)
    with (
        path.open("wb") as stream,
        pq.ParquetWriter(stream, COUNTS, write_page_checksum=True) as writer,
    ):
        for part in parts:
            writer.write_batch(part)


def _carried_path(job: EtlJob, folder: UPath, name: str) -> UPath:
    return folder / "carried" / f"{job.config.vocabulary_tables.index(name)}.parquet"
