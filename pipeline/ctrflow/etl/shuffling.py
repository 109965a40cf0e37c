"""Pass 5: shuffle the training rows over the whole split.

Each row draws a key from the seed and its place. Ranges of keys are buckets, and a bucket sorted by
key is a file. So the order of rows is the same for any partition or bucket size.

A part for each pair of partition and bucket would be a number that grows with the square of the
rows. So where the buckets are many, a part holds a group of them, and a further pass divides it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from ctrflow import keyed
from ctrflow.arrays import to_numpy
from ctrflow.dataset.encoded import write_parquet
from ctrflow.etl import spill
from ctrflow.etl.executor import Executor
from ctrflow.etl.job import EtlJob, part_name
from ctrflow.transform.texts import Array

_KEY = "__key__"
_MOST_PARTS = 256  # of one partition


@dataclass(frozen=True)
class Buckets:
    count: int

    @property
    def per_group(self) -> int:
        return -(-self.count // _MOST_PARTS)

    @property
    def groups(self) -> int:
        return -(-self.count // self.per_group)

    def of(self, keys: Array) -> Array:
        scaled: Array = (keys >> np.uint64(32)) * np.uint64(self.count) >> np.uint64(32)
        return scaled.astype(np.int64)


@dataclass(frozen=True)
class Scattered:
    path: UPath
    rows: Array  # of each part


@dataclass(frozen=True)
class _Parts:
    paths: list[UPath]
    number: int

    def read(self) -> list[pa.RecordBatch]:
        return [spill.read(path, self.number) for path in self.paths]


def scatter(
    job: EtlJob, path: UPath, buckets: Buckets, rows: pa.RecordBatch, chosen: Array, ids: Array
) -> Scattered:
    """`ids` are the places of the chosen rows."""
    keys = keyed.bits(ids, job.config.seed, "shuffle")
    order, bounds = spill.grouped(buckets.of(keys) // buckets.per_group, buckets.groups)
    rows = pc.take(rows, chosen[order], boundscheck=False)
    return _write(path, rows.append_column(_KEY, pa.array(keys[order])), bounds)


def shuffle(
    job: EtlJob, executor: Executor, buckets: Buckets, scattered: list[Scattered]
) -> dict[str, int]:
    """Returns the rows of each file."""
    groups = [scattered] if buckets.per_group == 1 else _divided(job, executor, buckets, scattered)
    files: dict[str, int] = {}
    tasks, first_row = [], 0
    for number, group in enumerate(groups):
        paths = [own.path for own in group]
        for part, rows in enumerate(np.sum([own.rows for own in group], axis=0).tolist()):
            if rows:
                files[name := part_name(number * buckets.per_group + part)] = rows
                tasks.append((_Parts(paths, part), job.out / "train" / name, first_row))
                first_row += rows
    executor.map("shuffling", _sort, tasks)
    return files


def _divided(
    job: EtlJob, executor: Executor, buckets: Buckets, scattered: list[Scattered]
) -> list[list[Scattered]]:
    """For each group, files with a part for each of its buckets. A task reads a bucket's worth."""
    step = max(len(scattered) // buckets.per_group, 1)
    runs = [
        [own.path for own in scattered[at : at + step]] for at in range(0, len(scattered), step)
    ]
    tasks = [
        (_Parts(paths, group), job.scratch / f"{group}-{number}.divided")
        for group in range(buckets.groups)
        for number, paths in enumerate(runs)
    ]
    divided = executor.map("dividing buckets", partial(_divide, buckets), tasks)
    for own in scattered:
        own.path.unlink()
    return [divided[at : at + len(runs)] for at in range(0, len(divided), len(runs))]


def _divide(buckets: Buckets, task: tuple[_Parts, UPath]) -> Scattered:
    parts, path = task
    rows = pa.concat_batches(parts.read())
    within = buckets.of(to_numpy(rows[_KEY])) % buckets.per_group
    order, bounds = spill.grouped(within, buckets.per_group)
    return _write(path, pc.take(rows, order, boundscheck=False), bounds)


def _write(path: UPath, rows: pa.RecordBatch, bounds: list[tuple[int, int]]) -> Scattered:
    spill.write_parts(path, rows.schema, (rows[start:stop] for start, stop in bounds))
    return Scattered(path, np.diff(bounds).ravel())


def _sort(task: tuple[_Parts, UPath, int]) -> None:
    parts, path, first_row = task
    rows = pa.Table.from_batches(parts.read())
    order = np.argsort(to_numpy(rows[_KEY])).astype(np.uint32)
    write_parquet(path, pc.take(rows.drop_columns(_KEY), order, boundscheck=False), first_row)
