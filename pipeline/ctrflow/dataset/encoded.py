"""Encoded data: `dataset.json`, and the Parquet files of each split."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import to_numpy, to_values
from ctrflow.dataset.joined_vectors import open_vectors
from ctrflow.dataset.split_binary import BinarySplit
from ctrflow.dataset.synthetic_batches import SyntheticSplit
from ctrflow.errors import UserError
from ctrflow.readers.sources import Source
from ctrflow.readers.stored_parquet import check_rows, open_stored
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import POSITION, ROW_ID, WEIGHT, Schema
from ctrflow.schema.lineage import ReadFile
from ctrflow.settings import added_field
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import Values
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.inputs import pack
from ctrflow.transform.texts import Array

# The loader reads aligned runs of this many rows, and row groups end where they do.
CHUNK_ROWS = 1 << 16
_FORMAT = storage.Format("dataset", 3)


class LabelStats(BaseModel):
    """Of a task's labels, each weighted as in its loss."""

    share: float  # of the rows' weight that it trains on
    mean: float
    deviation: float
    skewness: float
    has_negatives: bool

    @property
    def is_constant(self) -> bool:
        return self.share > 0 and self.deviation <= 1e-6 * abs(self.mean)


class SplitInfo(BaseModel, serialize_by_alias=True, validate_by_name=True):
    rows: int
    label_mean: float  # weighted
    label_deviation: float
    labels: dict[str, LabelStats] = added_field({})  # of each task but a binary label
    files: dict[str, int] = {}  # the rows of each Parquet file, in order
    binary_files: list[Source] = []  # or the user's split-binary files
    synthetic_seed: int | None = Field(None, alias="drawn_with_seed")  # or synthetic batches


class Dataset(BaseModel):
    features: Schema
    splits: dict[str, SplitInfo]
    digests: dict[str, str]  # of each input's raw rows, whatever their format
    logit_offset: float = 0.0  # undoes negative downsampling
    read: dict[str, list[ReadFile]] = {}  # by input

    def save(self, folder: UPath) -> None:
        _FORMAT.write(folder / "dataset.json", self.model_dump())
        storage.write_json(folder / "model_size.json", self.features.model_size())

    @classmethod
    def load(cls, folder: UPath) -> "Dataset":
        return cls.model_validate(_FORMAT.read(folder / "dataset.json"))

    def open(self, folder: UPath, split: str) -> "Split":
        info = self.splits[split]
        if info.synthetic_seed is not None:
            return SyntheticSplit(info.rows, info.synthetic_seed, split, self.features)
        if info.binary_files:
            return BinarySplit(info.binary_files, self.features, held_out=split != "train")
        return ParquetSplit(folder / split, info, self.features)


class Split(Protocol):
    """Encoded rows that can be read by position."""

    rows: int

    def read(self, start: int, stop: int) -> Batch:
        """The range may be empty."""


class ParquetSplit:
    def __init__(self, folder: UPath, info: SplitInfo, schema: Schema) -> None:
        self.rows = info.rows
        self._schema, self._vectors = schema, open_vectors(folder.parent) if schema.vectors else {}
        self._files = [folder / name for name in info.files]
        self._starts = list(accumulate(info.files.values(), initial=0))

    def read(self, start: int, stop: int) -> Batch:
        if start == stop:
            with open_stored(self._files[0]) as parquet:
                return to_batch(parquet.schema_arrow.empty_table(), self._schema, self._vectors)
        parts = []
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            first, end = self._starts[index], min(stop, self._starts[index + 1])
            with open_stored(self._files[index]) as parquet:
                for table in _read_rows(parquet, start - first, end - first):
                    ids = (to_values(table[name]) for name in self._schema.model_size())
                    _check_columns(ids, self._schema, str(self._files[index]))
                    parts.append(to_batch(table, self._schema, self._vectors))
            start = end
        return Batch.concatenate(parts)


def write_parquet(path: UPath, table: pa.Table, first_row: int = 0) -> None:
    """Write rows that stand at `first_row` of their split.

    Ids are bit-packed, and nothing is compressed. Dictionaries would make the files two fifths
    smaller, and take three times as long to write.
    """
    table = table.cast(pa.schema(field.with_nullable(False) for field in table.schema))
    ids = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    options = {
        "use_dictionary": False,
        "column_encoding": dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
        "write_page_checksum": True,
    }
    head = -first_row % CHUNK_ROWS
    storage.make_folder(path.parent)
    with (
        path.open("wb") as stream,
        pq.ParquetWriter(
            stream, table.schema, compression="none", write_statistics=False, **options
        ) as writer,
    ):
        for part in (table.slice(0, head), table.slice(head)):
            if len(part):
                writer.write_table(part, row_group_size=CHUNK_ROWS)


def to_batch(
    table: pa.Table | pa.RecordBatch, schema: Schema, joined: Mapping[str, IndexedRows]
) -> Batch:
    def optional(name: str) -> Array | None:
        return np.array(to_numpy(table[name])) if name in table.schema.names else None

    values = {name: to_values(table[name]) for name in schema.places}
    values |= {name: replace(own, indices=to_numpy(table[name])) for name, own in joined.items()}
    labels = {task: np.array(to_numpy(table[own])) for task, own in schema.label_columns.items()}
    more = optional(WEIGHT), optional(ROW_ID), optional(POSITION)
    return Batch(schema.places, pack(schema.places, values), labels, *more)


def check_ids(batch: Batch, schema: Schema, origin: str) -> None:
    """In a joint table, an id past its own table's end would silently train a neighbour's row."""
    if len(batch):
        _check_columns([*np.ascontiguousarray(batch.ids.T), *batch.bags], schema, origin)


def _check_columns(columns: Iterable[Values], schema: Schema, origin: str) -> None:
    for (name, limit), values in zip(schema.model_size().items(), columns, strict=True):
        ids = values.ids if isinstance(values, Bags) else np.asarray(values)
        low, high = ids.min(), ids.max()
        if low < 0 or high > limit:
            raise UserError(
                f"{origin}: column {name} holds the id {low if low < 0 else high}, but its ids run "
                f"from 0 to {limit}. Encode the data again, or correct model_size.json."
            )


def _read_rows(parquet: pq.ParquetFile, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    """Not tables, whose columns are copied on their way to NumPy."""
    first = 0
    for group in range(parquet.num_row_groups):
        end = first + parquet.metadata.row_group(group).num_rows
        if first < stop and start < end:
            table = parquet.read_row_group(group, use_threads=False)
            check_rows(len(table), end - first)
            table = table.slice(max(start - first, 0), min(stop, end) - max(start, first))
            yield from filter(len, table.to_batches())
        first = end
    check_rows(min(first, stop), stop)
