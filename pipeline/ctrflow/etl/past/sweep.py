"""From blocks of rows to each row's counters and histories, in bounded memory.

A block scatters its events, and its questions (a key and a period), over shards by key. A shard's
task builds its keys' timeline, answers the questions, and folds the timeline into the states that
are to be stored. Then each block gathers its answers.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow.arrays import from_values, to_numpy
from ctrflow.etl import spill
from ctrflow.etl.bulk import Columns
from ctrflow.etl.executor import Executor
from ctrflow.etl.past.rows import UNDATED, Rows, day_number
from ctrflow.etl.past.state import State, write_records
from ctrflow.etl.past.timelines import (
    COUNT_EVENT,
    ENTRY_EVENT,
    QUESTION,
    CounterTimeline,
    HistoryTimeline,
)
from ctrflow.transform.bags import Bags
from ctrflow.transform.kinds import counter
from ctrflow.transform.past import ABSENT, Past
from ctrflow.transform.snapshot import TOTALS, series_names
from ctrflow.transform.texts import GOLDEN, Array

_BYTES = pa.schema({"bytes": pa.uint8()})
_BYTES_PER_RECORD, _BYTES_PER_ITEM = 400, 24  # at a task's peak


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
        return _joined(self.totals, COUNT_EVENT)


@dataclass(frozen=True)
class Sweep:
    past: Past
    scratch: UPath
    bits: tuple[int, ...]  # for each series, how many of a key's top bits choose its shard

    @classmethod
    def of(
        cls, past: Past, scratch: UPath, rows: int, start: State | None, task_bytes: int
    ) -> "Sweep":
        lengths = [0] * len(past.counters) + [own.length for own in past.histories.values()]
        sizes = [
            (rows + (start.size(name) if start else 0)) * _BYTES_PER_RECORD
            + rows * length * _BYTES_PER_ITEM
            for name, length in zip(series_names(past), lengths, strict=True)
        ]
        return cls(past, scratch, tuple((size // task_bytes).bit_length() for size in sizes))

    def scatter(self, name: str, rows: Rows, *, asks: bool) -> Scattered:
        past, is_counted = self.past, rows.weights > 0
        asked, held = past.period_of(rows.seconds), past.first_to_hold(rows.seconds)
        histories = [None] * len(past.counters) + list(past.histories.values())
        result = Scattered(newest=float(rows.seconds[is_counted].max(initial=-np.inf)))
        for series, history in enumerate(histories):
            keys = rows.keys(history.by if history else past.counters[series])
            if asks:
                questions, places = distinct(keys, asked)
                order = self._write(result, series, "questions", name, questions)
                ranks = np.empty(len(order), np.int32)
                ranks[order] = np.arange(len(order))
                _write(self._path(series, "places", name), [ranks[places]])
            if history:
                items = rows.hashes[history.of]
                chosen = is_counted & (keys != ABSENT) & (items != ABSENT)
                chosen &= rows.conditions[history.where] if history.where else True
                columns = keys, held, rows.seconds, items, np.full(len(keys), rows.day)
                events = _records(ENTRY_EVENT, *(own[chosen] for own in columns))
            elif (
                asks and past.delay % past.every == 0
            ):  # the same rows share a period and a snapshot
                later = _records(
                    QUESTION, questions["key"], questions["period"] + 1 + past.delay // past.every
                )
                events = count_events(later, places, rows, rows.labels)
            else:
                events = count_events(*distinct(keys, held), rows, rows.labels)
            self._write(result, series, "events", name, events)
        result.totals = total_events(held, rows)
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
        folded, events = _joined(scattered.folded_totals, counter.COUNT), scattered.total_events()
        totals = CounterTimeline(self.past, folded, events)
        tasks = [
            (series, shard) for series, bits in enumerate(self.bits) for shard in range(1 << bits)
        ]
        sweep = partial(self._sweep_shard, scattered.names, totals, list(folds.values()))
        sizes = dict(zip(tasks, executor.map("the past", sweep, tasks), strict=True))
        for number, (folder, fold) in enumerate(folds.items()):
            closed, still_open = fold.split(events)
            of_totals = (
                CounterTimeline(self.past, folded, closed).fold(fold.period),
                _merged(still_open),
            )
            for at, kind in enumerate(("folded", "events")):
                own = of_totals[at]
                write_records(folder / TOTALS / f"{kind}.npy", own.dtype, len(own), [own])
                for series, name in enumerate(series_names(self.past)):
                    part, dtype, shards = (
                        2 * number + at,
                        self._types(series)[at],
                        range(1 << self.bits[series]),
                    )
                    count = sum(sizes[series, shard][part] for shard in shards)
                    parts = (_read(self._path(series, "states", s), part, dtype) for s in shards)
                    write_records(folder / name / f"{kind}.npy", dtype, count, parts)

    def gather(self, name: str, number: int) -> Columns:
        """For the block of this name, which was the `number`-th to ask."""
        columns, counters = {}, self.past.counters
        for series, bits in enumerate(self.bits):
            places = _read(self._path(series, "places", name), 0, np.dtype(np.int32))
            paths = [self._path(series, "answers", shard) for shard in range(1 << bits)]
            if series < len(counters):
                parts = [_read(path, number, np.dtype(np.float32)) for path in paths]
                values = np.hstack([part.reshape(len(counter.MEASURES), -1) for part in parts])
                for measure, own in zip(
                    counter.measure_names(counters[series]), values, strict=True
                ):
                    columns[measure] = pa.array(own.take(places))
            else:
                items, lengths = (
                    np.concatenate([_read(path, 2 * number + at, np.dtype(kind)) for path in paths])
                    for at, kind in enumerate((np.uint64, np.int64))
                )
                history = list(self.past.histories)[series - len(counters)]
                lists = from_values(Bags.of(items, lengths))
                columns[history] = pa.DictionaryArray.from_arrays(places, lists, safe=False)
        return columns

    def _sweep_shard(
        self,
        names: dict[tuple[int, str], list[str]],
        totals: CounterTimeline,
        folds: list[Fold],
        task: tuple[int, int],
    ) -> list[int]:
        """Returns the sizes of each state's folded records and events."""
        series, shard = task

        def read(kind: str, dtype: np.dtype) -> list[Array]:
            paths = (self._path(series, kind, name) for name in names.get((series, kind), []))
            return [_read(path, shard, dtype) for path in paths]

        folded, events = (
            _joined(read(kind, dtype), dtype)
            for kind, dtype in zip(("folded", "events"), self._types(series), strict=True)
        )
        timeline = self._timeline(series, folded, events)
        answers = self._answers(timeline, totals, read("questions", QUESTION))
        _write(self._path(series, "answers", shard), answers)
        parts = []
        for fold in folds:
            closed, still_open = fold.split(events)
            own = (
                timeline if fold.first_open_day is None else self._timeline(series, folded, closed)
            )
            is_counter = isinstance(timeline, CounterTimeline)
            parts += [
                own.fold(fold.period),
                _merged(still_open) if is_counter else np.sort(still_open),
            ]
        _write(self._path(series, "states", shard), parts)
        return list(map(len, parts))

    def _answers(
        self,
        timeline: CounterTimeline | HistoryTimeline,
        totals: CounterTimeline,
        blocks: list[Array],
    ) -> Iterator[Array]:
        questions, stops = (
            _joined(blocks, QUESTION),
            np.cumsum([len(own) for own in blocks], dtype=int),
        )
        found = timeline.at(questions)
        if not isinstance(found, Bags):
            periods = questions["period"]
            found = counter.measures(
                self.past, found, periods, baselines(self.past, totals, periods)
            )
        for block, stop in zip(blocks, stops, strict=True):
            if isinstance(found, Bags):
                offsets = found.offsets[stop - len(block) : stop + 1]
                yield from (found.ids[offsets[0] : offsets[-1]], np.diff(offsets))
            else:
                yield found[:, stop - len(block) : stop]

    def _timeline(
        self, series: int, folded: Array, events: Array
    ) -> CounterTimeline | HistoryTimeline:
        if (at := series - len(self.past.counters)) < 0:
            return CounterTimeline(self.past, folded, events)
        length = list(self.past.histories.values())[at].length
        return HistoryTimeline(self.past, length, folded, events)

    def _types(self, series: int) -> tuple[np.dtype, np.dtype]:
        kind = CounterTimeline if series < len(self.past.counters) else HistoryTimeline
        return kind.folded_type, kind.event_type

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


def distinct(keys: Array, periods: Array) -> tuple[Array, Array]:
    """The distinct pairs of a key and a period, and each row's place among them."""
    encoded = pa.array(keys + periods.view(np.uint64) * GOLDEN).dictionary_encode()
    places, rows = to_numpy(encoded.indices), np.empty(len(encoded.dictionary), np.int64)
    rows[places] = np.arange(len(places))
    return _records(QUESTION, keys[rows], periods[rows]), places


def count_events(groups: Array, places: Array, rows: Rows, labels: Array) -> Array:
    sums = (np.bincount(places, own, len(groups)) for own in (rows.weights, rows.weights * labels))
    events = _records(COUNT_EVENT, groups["key"], groups["period"], rows.day, *sums)
    return events.compress((events["key"] != ABSENT) & (events["rows"] > 0))


def total_events(periods: Array, rows: Rows) -> list[Array]:
    groups, places = distinct(np.full(len(periods), counter.LABELS), periods)
    of_squares = _records(QUESTION, np.full(len(groups), counter.SQUARES), groups["period"])
    labels = rows.labels
    return [
        count_events(groups, places, rows, labels),
        count_events(of_squares, places, rows, labels**2),
    ]


def baselines(past: Past, totals: CounterTimeline, periods: Array) -> Array:
    encoded = pa.array(periods).dictionary_encode()
    asked = to_numpy(encoded.dictionary)
    sums = (
        counter.sums_at(past, totals.at(_records(QUESTION, np.full(len(asked), key), asked)), asked)
        for key in (counter.LABELS, counter.SQUARES)
    )
    return counter.baseline(*sums).take(to_numpy(encoded.indices), 0)


def _merged(events: Array) -> Array:
    """One for each key, period and day, in order, however the logs were cut into blocks."""
    events = events.take(np.lexsort((events["day"], events["period"], events["key"])))
    is_first = np.ones(len(events), bool)
    is_first[1:] = np.any([events[n][1:] != events[n][:-1] for n in ("key", "period", "day")], 0)
    merged = events.compress(is_first)
    for name in ("rows", "labels"):
        merged[name] = np.bincount(np.cumsum(is_first) - 1, events[name], len(merged))
    return merged


def _records(dtype: np.dtype, *columns: Array | int) -> Array:
    records = np.empty(np.size(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def _joined(parts: Sequence[Array], dtype: np.dtype) -> Array:
    """As bytes, since NumPy would copy records field by field."""
    return np.concatenate([np.empty(0, np.uint8), *(own.view(np.uint8) for own in parts)]).view(
        dtype
    )


def _write(path: UPath, parts: Iterable[Array]) -> None:
    as_bytes = (np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts)
    spill.write_parts(path, _BYTES, (pa.record_batch([own], _BYTES) for own in as_bytes))


def _read(path: UPath, part: int, dtype: np.dtype) -> Array:
    return to_numpy(spill.read(path, part)["bytes"]).view(dtype)
