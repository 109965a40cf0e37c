"""From blocks of rows to each row's counters and histories, in bounded memory.

A block scatters its events, and its questions (a key and a period), over shards by key. A shard's
task builds its keys' timeline, answers the questions, and folds the timeline into the states that
are to be stored. Then each block gathers its answers.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow.arrays import to_numpy
from ctrflow.etl import spill
from ctrflow.etl.bulk import Columns
from ctrflow.etl.executor import Executor
from ctrflow.etl.past.events import (
    distinct,
    joined,
    merged,
    total_events,
)
from ctrflow.etl.past.rows import UNDATED, Rows, day_number
from ctrflow.etl.past.series import series_of
from ctrflow.etl.past.state import State, write_records
from ctrflow.etl.past.timelines import (
    COUNT_EVENT,
    QUESTION,
    CounterTimeline,
)
from ctrflow.transform.kinds import counter
from ctrflow.transform.past import Past
from ctrflow.transform.snapshot import TOTALS, series_names
from ctrflow.transform.texts import Array

_BYTES = pa.schema({"bytes": pa.uint8()})
_BYTES_PER_RECORD = 400  # at a task's peak
_KINDS = ("folded", "events")


@dataclass(frozen=True)
class Fold:
    """A state to store: folded up to a period, and with the later events as they are."""

    period: int
    # Of a state that a day's run continues. It drops undated rows, which each run reads again, and
    # keeps the events from this day on apart, so that a run can replace them.
    first_open_day: int | None = None

    def split(self, events: Array) -> tuple[Array, Array]:
        is_open = events["period"] > self.period
        if self.first_open_day is not None:
            is_open |= events["day"] >= self.first_open_day
            events, is_open = (own.compress(events["day"] != UNDATED) for own in (events, is_open))
        return events.compress(~is_open), events.compress(is_open)


@dataclass
class Scattered:
    """What has been scattered so far: the files' names by series, and all rows' totals."""

    names: dict[tuple[int, str], list[str]] = field(default_factory=dict)
    folded_totals: list[Array] = field(default_factory=list)
    totals: list[Array] = field(default_factory=list)
    newest: float = -np.inf

    def add(self, other: "Scattered") -> None:
        for key, names in other.names.items():
            self.names.setdefault(key, []).extend(names)
        self.folded_totals += other.folded_totals
        self.totals += other.totals
        self.newest = max(self.newest, other.newest)

    def total_events(self) -> Array:
        return joined(self.totals, COUNT_EVENT)


@dataclass(frozen=True)
class Sweep:
    past: Past
    scratch: UPath
    bits: tuple[int, ...]  # for each series, how many of a key's top bits choose its shard

    @classmethod
    def of(
        cls, past: Past, scratch: UPath, rows: int, start: State | None, task_bytes: int
    ) -> "Sweep":
        stored = [start.size(name) if start else 0 for name in series_names(past)]
        sizes = [
            (rows + records) * _BYTES_PER_RECORD + rows * own.answer_bytes
            for records, own in zip(stored, series_of(past), strict=True)
        ]
        return cls(past, scratch, tuple((size // task_bytes).bit_length() for size in sizes))

    def scatter(self, name: str, rows: Rows, *, asks: bool) -> Scattered:
        result = Scattered(newest=float(rows.seconds[rows.weights > 0].max(initial=-np.inf)))
        periods = self.past.period_of(rows.seconds)
        for at, series in enumerate(series_of(self.past)):
            keys = rows.keys(series.key)
            asked = distinct(keys, periods) if asks else None
            if asked:
                order = self._write(result, at, "questions", name, asked[0])
                ranks = np.empty(len(order), np.int32)
                ranks[order] = np.arange(len(order))
                _write(self._path(at, "places", name), [ranks[asked[1]]])
            self._write(result, at, "events", name, series.events(rows, keys, asked))
        result.totals = total_events(self.past.first_to_hold(rows.seconds), rows)
        return result

    def scatter_state(self, state: State, without_days: Collection[str] = ()) -> Scattered:
        def kept(events: Array) -> Array:
            return events.compress(~np.isin(events["day"], list(map(day_number, without_days))))

        result = Scattered(newest=-np.inf if without_days else state.info.newest)
        for series, name in enumerate(series_names(self.past)):
            for number, block in enumerate(state.blocks(name, "folded")):
                self._write(result, series, "folded", f"state{number}", block)
            for number, block in enumerate(state.blocks(name, "events")):
                self._write(result, series, "events", f"state{number}", kept(block))
        result.folded_totals = list(state.blocks(TOTALS, "folded"))
        result.totals = list(map(kept, state.blocks(TOTALS, "events")))
        return result

    def run(self, executor: Executor, scattered: Scattered, folds: dict[Path, Fold]) -> None:
        """Answer all questions, and write each state's series into its folder."""
        folded, events = joined(scattered.folded_totals, counter.COUNT), scattered.total_events()
        totals = CounterTimeline(self.past, folded, events)
        tasks = [
            (series, shard) for series, bits in enumerate(self.bits) for shard in range(1 << bits)
        ]
        sweep = partial(self._sweep_shard, scattered.names, totals, list(folds.values()))
        sizes = dict(zip(tasks, executor.map("the past", sweep, tasks), strict=True))
        for number, (folder, fold) in enumerate(folds.items()):
            closed, still_open = fold.split(events)
            of_totals = CounterTimeline(self.past, folded, closed).fold(fold.period)
            for kind, own in zip(_KINDS, (of_totals, merged(still_open)), strict=True):
                write_records(folder / TOTALS / f"{kind}.npy", own.dtype, len(own), [own])
            for at, name in enumerate(series_names(self.past)):
                self._join_shards(at, number, sizes, folder / name)

    def gather(self, name: str, number: int) -> Columns:
        """For the block of this name, which was the `number`-th to ask."""
        columns: Columns = {}
        for at, series in enumerate(series_of(self.past)):
            parts = list(enumerate(series.answer_types, number * len(series.answer_types)))
            paths = (self._path(at, "answers", shard) for shard in range(1 << self.bits[at]))
            places = _read(self._path(at, "places", name), 0, np.dtype(np.int32))
            columns |= series.columns(places, [[_read(p, *part) for part in parts] for p in paths])
        return columns

    def _sweep_shard(
        self,
        names: dict[tuple[int, str], list[str]],
        totals: CounterTimeline,
        folds: list[Fold],
        task: tuple[int, int],
    ) -> list[int]:
        """Returns the sizes of each state's folded records and events."""
        at, shard = task
        series: Any = series_of(self.past)[at]  # each kind takes its own timeline back

        def read(kind: str, dtype: np.dtype) -> list[Array]:
            paths = (self._path(at, kind, name) for name in names.get((at, kind), []))
            return [_read(path, shard, dtype) for path in paths]

        kinds = zip(_KINDS, series.record_types, strict=True)
        folded, events = (joined(read(kind, dtype), dtype) for kind, dtype in kinds)
        timeline, blocks = series.timeline(folded, events), read("questions", QUESTION)
        bounds = np.cumsum([0, *map(len, blocks)])
        answers = series.answers(timeline, totals, joined(blocks, QUESTION), bounds)
        _write(self._path(at, "answers", shard), answers)
        parts = []
        for fold in folds:
            closed, still_open = fold.split(events)
            own = timeline if fold.first_open_day is None else series.timeline(folded, closed)
            parts += [own.fold(fold.period), series.in_order(still_open)]
        _write(self._path(at, "states", shard), parts)
        return list(map(len, parts))

    def _join_shards(
        self, at: int, state: int, sizes: dict[tuple[int, int], list[int]], folder: Path
    ) -> None:
        shards, types = range(1 << self.bits[at]), series_of(self.past)[at].record_types
        for part, (kind, dtype) in enumerate(zip(_KINDS, types, strict=True), state * len(_KINDS)):
            count = sum(sizes[at, shard][part] for shard in shards)
            parts = (_read(self._path(at, "states", shard), part, dtype) for shard in shards)
            write_records(folder / f"{kind}.npy", dtype, count, parts)

    def _path(self, series: int, kind: str, name: object) -> UPath:
        return self.scratch / f"past-{series}-{name}.{kind}"

    def _write(self, result: Scattered, series: int, kind: str, name: str, records: Array) -> Array:
        """One part a shard. Returns the order in which the records were written."""
        bits = self.bits[series]
        shards = (records["key"] >> np.uint64(63 - bits) >> np.uint64(1)).astype(np.int64)
        order, bounds = spill.grouped(shards, 1 << bits)
        ordered = records.take(order)
        _write(self._path(series, kind, name), (ordered[start:stop] for start, stop in bounds))
        result.names.setdefault((series, kind), []).append(name)
        return order


def _write(path: UPath, parts: Iterable[Array]) -> None:
    as_bytes = (np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts)
    spill.write_parts(path, _BYTES, (pa.record_batch([own], _BYTES) for own in as_bytes))


def _read(path: UPath, part: int, dtype: np.dtype) -> Array:
    return to_numpy(spill.read(path, part)["bytes"]).view(dtype)
