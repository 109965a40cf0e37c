"""Pass 3: merge the counts into vocabularies.

A large table's values are sharded by their hash, so a task holds one shard's candidates. Only the
values that are kept ever stand in memory together.
"""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from ctrflow import storage
from ctrflow.config.etl import PADDING_AND_MISSING_IDS, CategoricalOptions
from ctrflow.data.arrays import to_numpy, to_texts, whole
from ctrflow.features import spill
from ctrflow.features.counting import COUNTS, Counted
from ctrflow.features.executor import Executor
from ctrflow.features.job import Job, Partition
from ctrflow.transform.spec import Table
from ctrflow.transform.texts import WORD, Array, Texts
from ctrflow.transform.vocabulary import Vocabulary

_BY_RANK = [("count", "descending"), ("value", "ascending")]
_VALUES_PER_STEP = 1 << 18


@dataclass(frozen=True)
class FittedTable:
    table: Table
    distinct: int | None  # in training, before any limit; unknown if values are only hashed
    digest: str
    sample: list[str]  # the most frequent values


@dataclass(frozen=True)
class _Shard:
    table: str
    part: int
    path: UPath


def shard_counts(job: Job, distinct_bytes: dict[str, int]) -> dict[str, int]:
    return {
        table: 1 + distinct_bytes[table] // (2 * job.partition_size)
        for table in job.config.vocabulary_tables
    }


def fit_vocabularies(
    job: Job,
    executor: Executor,
    counts: dict[str, int],
    partitions: list[Partition],
    counted: list[Counted],
) -> list[FittedTable]:
    owners = [table for table, count in counts.items() for _ in range(count)]
    shards = [_Shard(table, at, job.scratch / f"{at}.kept") for at, table in enumerate(owners)]
    distinct = dict.fromkeys(counts, 0)
    merged = executor.map("merging counts", partial(_merge, job, partitions), shards)
    for shard, count in zip(shards, merged, strict=True):
        distinct[shard.table] += count
    tasks = [
        _Ranking(
            table,
            [shard.path for shard in shards if shard.table == table],
            job.transform_folder / "tables" / str(index),
            distinct[table],
            missing=sum(part.missing[table] for part in counted),
            present=sum(part.present[table] for part in counted),
        )
        for index, table in enumerate(counts)
    ]
    # A large vocabulary gets all the memory to itself.
    return list(executor.stream("ranking values", partial(_rank, job), tasks, one_at_a_time=True))


@dataclass(frozen=True)
class _Ranking:
    table: str
    shards: list[UPath]
    folder: UPath
    distinct: int
    missing: int
    present: int


def _room(options: CategoricalOptions) -> int | None:
    return options.max_size and options.max_size - PADDING_AND_MISSING_IDS - options.buckets


def _merge(job: Job, partitions: list[Partition], shard: _Shard) -> int:
    options = job.config.etl.categorical_options(shard.table)
    entries = pa.Table.from_batches(
        [spill.read(partition.counts(job), shard.part) for partition in partitions]
    )
    values = whole(entries["value"].dictionary_encode())
    totals = np.bincount(to_numpy(values.indices), to_numpy(entries["count"])).astype(np.int64)
    kept = pa.record_batch([values.dictionary, totals], COUNTS).filter(totals >= options.min_count)
    if (room := _room(options)) is not None and len(kept) > room:
        kept = kept.take(pc.sort_indices(kept, _BY_RANK)[:room])
    spill.write(shard.path, kept)
    return len(totals)


def _rank(job: Job, task: _Ranking) -> FittedTable:
    options = job.config.etl.categorical_options(task.table)
    kept = pa.concat_batches([spill.read(path) for path in task.shards])
    pa.default_memory_pool().release_unused()
    order = to_numpy(pc.sort_indices(kept, _BY_RANK))[: _room(options)]
    with storage.local_draft(task.folder) as folder:
        kept_count = _save_counts(folder / "counts.npy", to_numpy(kept["count"])[order])
        values = _take(kept["value"], order)
        del kept, order
        pa.default_memory_pool().release_unused()
        Vocabulary.of(values).save(folder)
    table = Table(
        task.table,
        rows=PADDING_AND_MISSING_IDS + options.buckets + len(values),
        buckets=options.buckets,
        missing_count=task.missing,
        unknown_count=task.present - kept_count,
    )
    sample = [values[at].decode() for at in range(min(len(values), 20))]
    return FittedTable(table, None if options.hash_only else task.distinct, digest(values), sample)


def digest(values: Texts) -> str:
    hasher = hashlib.sha256(values.offsets.data)
    hasher.update(values.data.data)
    return hasher.hexdigest()


def _save_counts(path: Path, counts: Array) -> int:
    np.save(path, counts)
    return int(counts.sum())


def _take(strings: pa.Array, order: Array) -> Texts:
    """In steps, so that the text is never held three times."""
    offsets = np.zeros(len(order) + 1, np.int64)
    data = np.zeros(strings.nbytes + WORD, np.uint8)  # pages that stay untouched cost nothing
    for start in range(0, len(order), _VALUES_PER_STEP):
        part, at = to_texts(strings.take(order[start : start + _VALUES_PER_STEP])), offsets[start]
        offsets[start : start + len(part) + 1] = at + part.offsets
        data[at : at + len(part.data)] = part.data
    return Texts(offsets, data[: offsets[-1] + WORD])
