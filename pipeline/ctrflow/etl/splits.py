"""Which split each row goes to. It follows from the seed and the row's place, or from its time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ctrflow import keyed
from ctrflow.arrays import to_numpy
from ctrflow.config import DataConfig
from ctrflow.errors import UserError
from ctrflow.etl import spill
from ctrflow.etl.executor import Executor
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.readers.cells import SECONDS, TARGET
from ctrflow.transform.texts import Array

_SAMPLE_ROWS = 200_000


def row_ids(partition: Partition) -> Array:
    return np.arange(partition.first_row, partition.first_row + partition.rows)


@dataclass(frozen=True)
class Splitter:
    data: DataConfig
    seed: int
    input_rows: int
    # Where each held-out split begins, last split first: a time, or a number between 0 and 1.
    cuts: dict[str, float]

    def masks(self, partition: Partition, rows: pa.RecordBatch) -> dict[str, Array]:
        """The rows of each split. Those that downsampling drops are in none."""
        left = np.ones(partition.rows, bool)
        if partition.origin != "train":
            return {partition.origin: left}
        data, seed, masks = self.data, self.seed, {}
        if data.split.by == "time":
            places = to_numpy(rows[SECONDS])
        else:
            places = keyed.uniform(row_ids(partition), seed, "split")
        for split, start in self.cuts.items():
            masks[split] = left & (places >= start)
            left &= ~masks[split]
        if data.downsample and not data.downsample.already_done:
            draws = keyed.uniform(row_ids(partition), seed, "downsample")
            left &= (to_numpy(rows[TARGET]) > 0) | (draws < data.downsample.keep_negatives)
        return {"train": left, **masks}

    def sampled(self, partition: Partition) -> Array:
        """The rows that quantiles are taken from: the same for any partition size."""
        draws = keyed.uniform(row_ids(partition), self.seed, "sample")
        return draws < _SAMPLE_ROWS / self.input_rows


def plan_splits(job: EtlJob, executor: Executor, partitions: list[Partition]) -> Splitter:
    data, cuts, start = job.config.data, {}, 1.0
    for split, share in reversed(data.held_out_shares.items()):
        cuts[split] = start = start - share
    splitter = Splitter(data, job.config.seed, sum(part.rows for part in partitions), cuts)
    if data.split.by == "random":
        return splitter
    samples = executor.map("ordering by time", partial(_sample_times, job, splitter), partitions)
    return replace(splitter, cuts=_time_cuts(np.concatenate(samples), cuts))


def _sample_times(job: EtlJob, splitter: Splitter, partition: Partition) -> Array:
    seconds = to_numpy(spill.read(partition.parsed(job), column=SECONDS)[SECONDS])
    return seconds[splitter.sampled(partition)]


def _time_cuts(sample: Array, shares_before: dict[str, float]) -> dict[str, float]:
    """Cut between distinct times, so that no moment is in two splits, and none is empty."""
    times, rows_before = np.unique(np.sort(sample), return_index=True)
    if len(times) <= len(shares_before):
        raise UserError(
            f"data.split.by is time, but data.time.column has only {len(times)} distinct "
            "value(s). Split at random, or give data.valid."
        )
    cuts, end = {}, len(times)
    for done, (split, share) in enumerate(shares_before.items()):
        first = len(shares_before) - done
        end = first + int(np.abs(rows_before[first:end] - share * len(sample)).argmin())
        cuts[split] = float(times[end])
    return cuts
