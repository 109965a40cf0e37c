"""Passes 4 and 5: encode each partition, and shuffle the training rows over the whole split.

Each training row draws a key from the seed and its place. Ranges of keys are buckets, and a bucket
sorted by key is a file. So the order of rows is the same for any partition or bucket size.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import keyed, storage
from ctrflow.arrays import plain_text, to_numpy
from ctrflow.config import DataConfig
from ctrflow.dataset.encoded import write_parquet
from ctrflow.dataset.joined_vectors import open_vectors, raw_column
from ctrflow.etl import spill
from ctrflow.etl.bulk import BulkTransform, Columns, columns_of
from ctrflow.etl.fitting import schema_of
from ctrflow.etl.histograms import histograms
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.past.sweep import Sweep
from ctrflow.etl.profile import ColumnStats, column_stats
from ctrflow.etl.splits import Splitter, row_ids
from ctrflow.readers.cells import TARGET
from ctrflow.schema.features import POSITION, ROW_ID, WEIGHT, task_column
from ctrflow.schema.tasks import resampled
from ctrflow.transform.texts import Array

_KEY = "__key__"
_HISTOGRAM_ROWS = 100_000  # of each input

Featurize = Callable[[EtlJob, BulkTransform, Partition, Columns], Columns]


@dataclass
class EncodedPartition:
    stats: dict[str, ColumnStats] = field(default_factory=dict)
    whole: ColumnStats = field(default_factory=ColumnStats)  # of all rows, before any sampling
    bucket_rows: Counter[int] = field(default_factory=Counter)


def part_name(index: int) -> str:
    return f"part-{index:06d}.parquet"


def apply_transform(
    job: EtlJob, transform: BulkTransform, partition: Partition, raw: Columns
) -> Columns:
    return transform.encode(raw)


def encode_partition(
    job: EtlJob,
    splitter: Splitter,
    sweep: Sweep | None,
    featurize: Featurize,
    buckets: int,
    input_rows: dict[str, int],
    numbered: tuple[int, Partition],
) -> EncodedPartition:
    index, partition = numbered
    data, transform = job.config.data, job.load_transform(job.transform_folder)
    parsed = spill.read(partition.parsed(job))
    raw, tasks = columns_of(parsed), schema_of(data, transform.spec).tasks
    tasks = resampled(tasks, data.downsample.keep_negatives) if data.downsample else tasks
    raw |= sweep.gather(partition.name, index) if sweep else {}
    position = [POSITION] if data.position else []
    features = {tasks[0].name: raw[TARGET], **featurize(job, transform, partition, raw)}
    features |= {name: raw[name] for name in (*map(task_column, data.tasks), *position)}
    joined = (
        {name: own.table for name, own in open_vectors(job.out).items()} if data.vectors else {}
    )
    # With what an export, which has only the newest, cannot know of these rows.
    raw |= {raw_column(name): raw[name] for name in joined}
    as_of_then = [raw_column(name) if name in joined else name for name in data.joined_by_day]
    as_of_then += transform.spec.past_features
    raw_names = [*job.read_spec.kept, *job.config.kept_columns, *as_of_then, *position]
    result = EncodedPartition()
    for split, mask in splitter.masks(partition, parsed).items():
        if not mask.any():
            continue
        chosen = np.flatnonzero(mask)
        weights = _weights(data, partition, split, raw)
        rows = pa.record_batch(features | weights)
        result.stats[split] = column_stats(transform, tasks, rows, raw, mask, joined)
        ids = row_ids(partition)[chosen]
        if split == "train":
            keys = keyed.bits(ids, job.config.seed, "shuffle")
            result.bucket_rows = _scatter(partition.scattered(job), rows, chosen, keys, buckets)
        else:
            held_out = rows.take(chosen).append_column(ROW_ID, pa.array(ids))
            write_parquet(job.out / split / part_name(index), pa.table(held_out))
            folder = storage.make_folder(job.out / "raw" / split)
            with (folder / part_name(index)).open("wb") as stream:
                pq.write_table(
                    _raw_rows(raw_names, raw, chosen, ids),
                    stream,
                    write_statistics=False,
                    use_dictionary=False,
                    write_page_checksum=True,
                )
    if data.downsample:
        every = np.ones(partition.rows, bool)
        result.whole = column_stats(transform, tasks, pa.record_batch(features), raw, every, joined)
    else:
        for own in result.stats.values():
            result.whole.add(own)
    draws = keyed.uniform(row_ids(partition), 0, "histogram")
    sample = np.flatnonzero(draws < _HISTOGRAM_ROWS / input_rows[partition.origin])
    result.whole.histograms = histograms(data, raw, sample)
    return result


def shuffle_bucket(job: EtlJob, partitions: list[Partition], task: tuple[int, int]) -> None:
    bucket, first_row = task
    parts = [spill.read(partition.scattered(job), bucket) for partition in partitions]
    rows = pa.Table.from_batches(parts)
    order = pa.array(np.argsort(to_numpy(rows[_KEY])))
    path = job.out / "train" / part_name(bucket)
    write_parquet(path, pc.take(rows.drop_columns(_KEY), order, boundscheck=False), first_row)


def _scatter(
    path: UPath, rows: pa.RecordBatch, chosen: Array, keys: Array, buckets: int
) -> Counter[int]:
    bucket = ((keys >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int64)
    order, bounds = spill.grouped(bucket, buckets)
    rows = rows.take(chosen[order]).append_column(_KEY, pa.array(keys[order]))
    spill.write_parts(path, rows.schema, (rows[a:b] for a, b in bounds))
    return Counter({at: stop - start for at, (start, stop) in enumerate(bounds)})


def _weights(data: DataConfig, partition: Partition, split: str, raw: Columns) -> Columns:
    """Held-out non-clicks that were sampled upstream stand for those that were dropped."""
    sampling = data.downsample
    if split == "train" or not sampling or partition.origin not in sampling.already_done:
        return {WEIGHT: raw[WEIGHT]} if data.weight else {}
    weights = np.where(to_numpy(raw[TARGET]) > 0, 1, 1 / sampling.keep_negatives)
    if data.weight:
        weights *= to_numpy(raw[WEIGHT])
    return {WEIGHT: pa.array(weights.astype(np.float32))}


def _raw_rows(names: list[str], raw: Columns, chosen: Array, ids: Array) -> pa.Table:
    columns = {}
    for name in names:
        column = raw[name].take(chosen)
        if pa.types.is_fixed_size_list(column.type):
            columns[name] = column
        elif not pa.types.is_dictionary(column.type):
            columns[name] = pa.array(to_numpy(column), from_pandas=True)
        elif pa.types.is_list(column.type.value_type):
            columns[name] = column.dictionary.take(column.indices)
        else:
            columns[name] = plain_text(column)
    return pa.table({**columns, ROW_ID: ids})
