"""Pass 2: count the values and measure the numbers of each partition's training rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, PlainSerializer, PlainValidator

from ctrflow import keyed
from ctrflow.arrays import row_hashes, to_numpy, to_texts
from ctrflow.etl import spill
from ctrflow.etl.bulk import split_bags
from ctrflow.etl.column_steps import ColumnSteps
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.numbers import Moments, unfitted_dense
from ctrflow.etl.sketch import sketch
from ctrflow.etl.splits import Splitter, row_ids
from ctrflow.etl.vectors import VectorSums
from ctrflow.readers.cells import TARGET
from ctrflow.readers.layout import ReadSpec, listings
from ctrflow.schema.features import POSITION, task_column
from ctrflow.transform.texts import Array, mix

COUNTS = pa.schema({"value": pa.large_string(), "count": pa.int64()})
_Hashes = Annotated[
    Array,
    PlainValidator(lambda text: np.frombuffer(bytes.fromhex(text), "<u8")),
    PlainSerializer(lambda hashes: hashes.astype("<u8").tobytes().hex()),
]


class Tally(BaseModel):
    """What the rows alone decide, wherever they stand in the input."""

    missing: Counter[str] = Counter()  # by table
    present: Counter[str] = Counter()
    moments: dict[str, Moments] = {}
    sketches: dict[str, _Hashes] = {}  # of columns with no exact count
    bag_items: int = 0


@dataclass
class Counted:
    digest: int
    rows: dict[str, int]  # by split
    tally: Tally = field(default_factory=Tally)
    samples: dict[str, Array] = field(default_factory=dict)
    vectors: dict[str, VectorSums] = field(default_factory=dict)


def count_partition(
    job: EtlJob, splitter: Splitter, shards: dict[str, int], partition: Partition
) -> Counted:
    """Writes one part of counts for each shard of each table, in the order of `shards`."""
    config, rows = job.config, spill.read(partition.parsed(job))
    masks = splitter.masks(partition, rows)
    split_rows = {split: int(mask.sum()) for split, mask in masks.items()}
    counted = Counted(_digest(job, partition, rows), split_rows)
    if "train" not in masks:
        return counted
    training = np.flatnonzero(masks["train"])
    for name in config.data.vectors:
        joined = job.load_transform(job.unfitted_folder).joined_vectors.get(name)
        counted.vectors[name] = VectorSums.of(rows[name], training, joined)
    for name in config.binned.values():
        counted.samples[name] = to_numpy(rows[name])[masks["train"] & splitter.sampled(partition)]

    # A draw follows from a row's place, which moves with the window, and side tables change.
    is_fixed = len(training) == len(rows) and not config.data.joins
    if not (job.cache and partition.key and partition.day and is_fixed):
        counted.tally = _tally(job, shards, partition, rows, training)
        return counted
    options = [config.etl.dense_options(name).model_dump() for name in config.data.dense]
    hashed = [config.etl.categorical_options(own).hash_only for own in config.vocabulary_tables]
    key, stem = partition.key.and_also(options, hashed, shards), job.scratch / partition.name
    if stored := job.cache.load(key, stem):
        counted.tally = Tally.model_validate(stored)
    else:
        counted.tally = _tally(job, shards, partition, rows, training)
        job.cache.save(key, stem, [".counts"], counted.tally.model_dump(mode="json"))
    return counted


def _tally(
    job: EtlJob, shards: dict[str, int], partition: Partition, rows: pa.RecordBatch, training: Array
) -> Tally:
    config, tally = job.config, Tally()
    for name in config.data.dense:
        values, counts = np.unique(to_numpy(rows[name]).take(training), return_counts=True)
        unscaled = unfitted_dense(config.etl, name).unscaled(values)
        tally.moments[name] = Moments.of(unscaled, counts)
        distinct = values[~np.isnan(values)]
        tally.sketches[name] = sketch(mix(distinct.view(np.uint32).astype(np.uint64) + 1))
    entries_of = {
        table: _table_counts(job, table, rows, training, tally, is_totalled=table in shards)
        for table in config.vocabulary_tables
    }

    def parts() -> Iterator[pa.RecordBatch]:
        for table, count in shards.items():
            entries = entries_of[table]
            if count == 1:
                yield entries
                continue
            order, bounds = spill.grouped(shard_of(job.steps, entries["value"], count), count)
            yield from (entries.take(order[start:stop]) for start, stop in bounds)

    spill.write_parts(partition.counts(job), COUNTS, parts())
    return tally


def shard_of(steps: ColumnSteps, values: pa.Array, shards: int) -> Array:
    shard: Array = (steps.hashes(to_texts(values)) >> np.uint64(33)).astype(int) % shards
    return shard


def _table_counts(
    job: EtlJob,
    table: str,
    rows: pa.RecordBatch,
    training: Array,
    tally: Tally,
    *,
    is_totalled: bool,
) -> pa.RecordBatch:
    config = job.config
    entries, hash_only = [], config.etl.categorical_options(table).hash_only
    for name in (columns := config.columns_in(table)):
        values = rows[name].dictionary
        counts = job.steps.occurrences(to_numpy(rows[name].indices), training, len(values))
        if separator := config.data.separators.get(name):
            values, lengths = split_bags(values, separator, listings(config.data).get(name))
            counts = np.repeat(counts, lengths)
            tally.bag_items += int(counts.sum())
        is_missing = to_numpy(pc.binary_length(values)) == 0
        tally.missing[table] += int(counts[is_missing].sum())
        tally.present[table] += int(counts[~is_missing].sum())
        seen = (counts > 0) & ~is_missing
        entries.append(pa.record_batch([values.filter(seen), counts[seen]], COUNTS))
        if hash_only or columns != [table] or not is_totalled:
            tally.sketches[name] = sketch(to_texts(entries[-1]["value"]).hashes())
    return pa.concat_batches(entries).slice(0, 0 if hash_only else None)


def _digest(job: EtlJob, partition: Partition, rows: pa.RecordBatch) -> int:
    """A sum over rows of a hash of each one's place and content, so partitions simply add up."""
    data, steps = job.config.data, job.steps
    hashes = keyed.bits(row_ids(partition), 0, "digest")
    more = [*map(task_column, data.tasks), *([POSITION] if data.position else [])]
    for name in (TARGET, *ReadSpec.for_training(data).kept[1:], *more):
        column = rows[name]
        if pa.types.is_dictionary(column.type):
            bits = steps.spread(steps.hashes(to_texts(column.dictionary)), to_numpy(column.indices))
        elif pa.types.is_fixed_size_list(column.type):
            bits = row_hashes(column)
        else:
            bits = to_numpy(column).view(f"u{column.type.byte_width}")
        steps.chain(hashes, bits)
    return int(mix(hashes).sum())
