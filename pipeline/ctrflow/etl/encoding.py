"""Pass 4: encode each partition, write its held-out rows, and scatter its training rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctrflow import keyed, storage
from ctrflow.arrays import to_numpy
from ctrflow.config import DataConfig
from ctrflow.dataset.encoded import write_parquet
from ctrflow.dataset.joined_vectors import open_vectors, raw_column
from ctrflow.etl import spill
from ctrflow.etl.bulk import BulkTransform, Columns, columns_of
from ctrflow.etl.fitting import schema_of
from ctrflow.etl.histograms import histograms
from ctrflow.etl.job import EtlJob, Partition, part_name
from ctrflow.etl.past.sweep import Sweep
from ctrflow.etl.profile import ColumnStats, column_stats
from ctrflow.etl.shuffling import Buckets, Scattered, scatter
from ctrflow.etl.splits import Splitter, row_ids
from ctrflow.readers.cells import TARGET
from ctrflow.schema.features import POSITION, ROW_ID, WEIGHT, task_column
from ctrflow.schema.tasks import resampled
from ctrflow.transform.texts import Array

_HISTOGRAM_ROWS = 100_000  # of each input

Featurize = Callable[[EtlJob, BulkTransform, Partition, Columns], Columns]


@dataclass
class EncodedPartition:
    stats: dict[str, ColumnStats] = field(default_factory=dict)
    whole: ColumnStats = field(default_factory=ColumnStats)  # of all rows, before any sampling
    scattered: Scattered | None = None


def apply_transform(
    job: EtlJob, transform: BulkTransform, partition: Partition, raw: Columns
) -> Columns:
    return transform.encode(raw)


def encode_partition(
    job: EtlJob,
    splitter: Splitter,
    sweep: Sweep | None,
    featurize: Featurize,
    buckets: Buckets,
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
            result.scattered = scatter(job, partition.scattered(job), buckets, rows, chosen, ids)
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
    result.whole.histograms = histograms(data, raw, sample, job.steps)
    return result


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
        column = pc.take(raw[name], chosen, boundscheck=False)
        if pa.types.is_fixed_size_list(column.type):
            columns[name] = column
        elif not pa.types.is_dictionary(column.type):
            columns[name] = pa.array(to_numpy(column), from_pandas=True)
        elif pa.types.is_list(column.type.value_type):
            columns[name] = column.dictionary.take(column.indices)
        else:
            indices, texts = to_numpy(column.indices), column.dictionary
            is_missing = (to_numpy(pc.binary_length(texts)) == 0).take(indices)
            columns[name] = texts.take(pa.array(indices, mask=is_missing))
    return pa.table({**columns, ROW_ID: ids})
