"""Pass 3: merge the counts into vocabularies.

A large table's values are sharded by their hash. One task totals and sorts each shard, and one
merges the sorted shards from disk, so no task holds all the values.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import to_numpy, whole
from ctrflow.config.etl import PADDING_AND_MISSING_IDS, CategoricalOptions
from ctrflow.etl import spill
from ctrflow.etl.counting import COUNTS, Counted
from ctrflow.etl.executor import Executor
from ctrflow.etl.extending import ParentTable, write_carried
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.nvtabular.vocabulary import Imported
from ctrflow.etl.vocabulary_files import Written, write_vocabulary
from ctrflow.readers.batch_stream import BatchStream
from ctrflow.transform.saved import TABLES
from ctrflow.transform.spec import Table

BY_RANK = [("count", "descending"), ("value", "ascending")]
_VALUES_PER_MERGE = 1 << 16  # over all shards of a table
_LEAST_VALUES_PER_PART = 16


@dataclass(frozen=True)
class FittedTable:
    table: Table
    distinct: int | None  # in training, before any limit; None where values were not counted
    digest: str = ""
    sample: tuple[str, ...] = ()  # the most frequent values


@dataclass(frozen=True)
class _Shard:
    table: str
    part: int  # of each partition's counts
    number: int  # among its siblings
    siblings: int
    path: UPath


@dataclass(frozen=True)
class _Sorted:
    path: UPath
    distinct: int
    kept: int  # those after them are only carried
    firsts: list[tuple[int, bytes]]  # the rank of each part's first value, as Python sorts it


@dataclass(frozen=True)
class _Ranking:
    table: str
    shards: list[_Sorted]
    missing: int
    present: int


def shard_counts(job: EtlJob, distinct_bytes: Counter[str]) -> dict[str, int]:
    """Into how many shards each table that is to be fitted is counted."""
    return {
        table: 1 + distinct_bytes[table] // (2 * job.partition_size)
        for table in job.config.vocabulary_tables
        if not job.config.etl.categorical_options(table).vocabulary_from
    }


def fit_vocabularies(
    job: EtlJob,
    executor: Executor,
    counts: dict[str, int],
    partitions: list[Partition],
    counted: list[Counted],
) -> list[FittedTable]:
    owners = [table for table, count in counts.items() for _ in range(count)]
    shards = [
        _Shard(table, at, at - owners.index(table), counts[table], job.scratch / f"{at}.sorted")
        for at, table in enumerate(owners)
    ]
    totalled = executor.map("totalling counts", partial(_total, job, partitions), shards)
    tasks = [
        _Ranking(
            table,
            [shard for owner, shard in zip(owners, totalled, strict=True) if owner == table],
            *_occurrences(table, counted),
        )
        for table in counts
    ]
    return executor.map("ranking values", partial(_rank, job), tasks)


def save_imported(
    job: EtlJob, name: str, imported: Imported, counted: list[Counted]
) -> FittedTable:
    written = _write(job, name, len(imported.entries), iter([imported.entries]))
    missing, present = _occurrences(name, counted)
    is_foreign = job.config.etl.categorical_options(name).vocabulary_from  # and so are its counts
    unknown = 0 if is_foreign else present - written.occurrences
    return _describe(name, written, imported.buckets, 0 if is_foreign else missing, unknown, None)


def _occurrences(table: str, counted: list[Counted]) -> tuple[int, int]:
    """How often a table's columns are missing in the training rows, and how often not."""
    tallies = [part.tally for part in counted]
    return sum(t.missing[table] for t in tallies), sum(t.present[table] for t in tallies)


def _room(options: CategoricalOptions, values: int, parent: ParentTable | None) -> int:
    if parent and not parent.may_grow:
        return 0
    taken = PADDING_AND_MISSING_IDS + options.buckets + (parent.size if parent else 0)
    return min(values, options.max_size - taken) if options.max_size else values


def _total(job: EtlJob, partitions: list[Partition], shard: _Shard) -> _Sorted:
    options = job.config.etl.categorical_options(shard.table)
    parent = ParentTable.of(job, shard.table)
    parts = [spill.read(partition.counts(job), shard.part) for partition in partitions]
    fresh = sum(map(len, parts))
    parts += parent.carried(shard.number, shard.siblings) if parent else ()
    entries = pa.Table.from_batches(parts)
    values = _dictionary_encode(whole(entries["value"]), uses_kernels=job.uses_kernels)
    totals = np.bincount(to_numpy(values.indices), to_numpy(entries["count"])).astype(np.int64)
    distinct = int(to_numpy(values.indices)[:fresh].max(initial=-1)) + 1  # numbered as they come
    del entries, parts
    kept = pa.record_batch([values.dictionary, totals], COUNTS)
    if parent:
        kept = parent.set_known_aside(kept, shard.path.with_suffix(".known"))
    is_frequent = to_numpy(kept["count"]) >= options.min_count
    frequent, carried = _room(options, int(is_frequent.sum()), parent), _most_carried(job)
    kept = kept if carried else kept.filter(is_frequent)
    kept = kept.take(pc.sort_indices(kept, BY_RANK)[: frequent + carried])
    step = max(_VALUES_PER_MERGE // shard.siblings, _LEAST_VALUES_PER_PART)
    parts = [kept.slice(start, step) for start in range(0, len(kept), step)]
    spill.write_parts(shard.path, COUNTS, parts)
    firsts = [(-part["count"][0].as_py(), part["value"][0].as_py().encode()) for part in parts]
    return _Sorted(shard.path, distinct, frequent, firsts)


def _dictionary_encode(values: pa.Array, *, uses_kernels: bool) -> pa.DictionaryArray:
    if not uses_kernels:
        return values.dictionary_encode()
    from ctrflow.readers.kernels.cells import dictionary_encode

    return dictionary_encode(values)


def _most_carried(job: EtlJob) -> int:
    return job.config.daily.max_carried if job.config.is_incremental else 0


def _merged(shards: list[_Sorted]) -> Iterator[pa.RecordBatch]:
    """Parts are read by the rank of their first values. What ranks before the next one is final."""
    queue = sorted(
        (first, at, part)
        for at, shard in enumerate(shards)
        for part, first in enumerate(shard.firsts)
    )
    waiting: list[pa.RecordBatch] = []
    for start in range(0, len(queue), len(shards)):
        stop = start + len(shards)
        waiting += [spill.read(shards[at].path, part) for _, at, part in queue[start:stop]]
        entries = pa.concat_batches(waiting)
        is_final = np.ones(len(entries), bool)
        for (count, value), _, _ in queue[stop : stop + 1]:
            counts = -to_numpy(entries["count"])
            is_before = pc.less(entries["value"], value.decode())
            is_final = (counts < count) | ((counts == count) & to_numpy(is_before))
        waiting = [entries.filter(~is_final)]
        final = entries.filter(is_final)
        yield final.sort_by(BY_RANK) if len(shards) > 1 else final


def _rank(job: EtlJob, task: _Ranking) -> FittedTable:
    options = job.config.etl.categorical_options(task.table)
    parent, missing, present = ParentTable.of(job, task.table), task.missing, task.present
    size = _room(options, sum(shard.kept for shard in task.shards), parent)
    ranked = BatchStream(chain([pa.record_batch([[], []], COUNTS)], _merged(task.shards)))
    parts = ranked.blocks(size)
    if parent:
        known = [shard.path.with_suffix(".known") for shard in task.shards]
        parts, size = chain(parent.entries(known), parts), size + parent.size
        missing, present = missing + parent.table.missing_count, present + parent.present
    written = _write(job, task.table, size, parts)
    if job.config.is_incremental:
        write_carried(job, task.table, ranked.blocks(_most_carried(job)))
    distinct = None if options.hash_only else sum(shard.distinct for shard in task.shards)
    unknown = present - written.occurrences
    return _describe(task.table, written, options.buckets, missing, unknown, distinct)


def _write(job: EtlJob, table: str, size: int, parts: Iterator[pa.RecordBatch]) -> Written:
    index = job.config.vocabulary_tables.index(table)
    with storage.local_draft(job.transform_folder / TABLES / str(index)) as folder:
        return write_vocabulary(folder, size, parts)


def _describe(
    name: str, written: Written, buckets: int, missing: int, unknown: int, distinct: int | None
) -> FittedTable:
    rows = PADDING_AND_MISSING_IDS + buckets + written.values
    table = Table(name, rows, "vocabulary", buckets, missing, unknown)
    return FittedTable(table, distinct, written.digest, written.sample)
