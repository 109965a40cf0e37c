"""What differs between a counter and a history in a sweep: its events, and its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ctrflow.arrays import from_values
from ctrflow.etl.bulk import Columns
from ctrflow.etl.past import events
from ctrflow.etl.past.rows import Rows
from ctrflow.etl.past.timelines import COUNT_EVENT, ENTRY_EVENT, CounterTimeline, HistoryTimeline
from ctrflow.transform.bags import Bags
from ctrflow.transform.kinds import counter
from ctrflow.transform.kinds.history import ENTRY
from ctrflow.transform.past import ABSENT, Past
from ctrflow.transform.texts import Array

_BYTES_PER_ITEM = 24  # of a history's answer, at a task's peak

_Types = tuple[np.dtype, ...]
Grouped = tuple[Array, Array]  # a block's distinct questions, and each row's place among them


@dataclass(frozen=True)
class CounterSeries:
    past: Past
    key: list[str]

    record_types = counter.COUNT, COUNT_EVENT  # folded, and not
    answer_types: ClassVar[_Types] = (np.dtype(np.float32),)  # of a block's parts of the answers
    answer_bytes = 0

    def events(self, rows: Rows, keys: Array, asked: Grouped | None) -> Array:
        periods, rest = divmod(self.past.delay, self.past.every)
        if asked and not rest:  # the rows of a period then enter the snapshots together
            groups, places = asked[0].copy(), asked[1]
            groups["period"] += periods + 1
        else:
            groups, places = events.distinct(keys, self.past.first_to_hold(rows.seconds))
        return events.count_events(groups, places, rows, rows.labels)

    def timeline(self, folded: Array, since: Array) -> CounterTimeline:
        return CounterTimeline(self.past, folded, since)

    def in_order(self, since: Array) -> Array:
        return events.merged(since)

    def answers(
        self, timeline: CounterTimeline, totals: CounterTimeline, questions: Array, bounds: Array
    ) -> Iterator[Array]:
        periods = questions["period"]
        baselines = events.baselines(self.past, totals, periods)
        measures = counter.measures(self.past, timeline.at(questions), periods, baselines)
        return (measures[:, start:stop] for start, stop in pairwise(bounds))

    def columns(self, places: Array, answers: list[list[Array]]) -> Columns:
        """`answers` has the block's parts from each shard."""
        measures = np.hstack([own.reshape(len(counter.MEASURES), -1) for (own,) in answers])
        by_row = (pa.array(own.take(places)) for own in measures)
        return dict(zip(counter.measure_names(self.key), by_row, strict=True))


@dataclass(frozen=True)
class HistorySeries:
    past: Past
    name: str

    record_types = ENTRY, ENTRY_EVENT
    answer_types: ClassVar[_Types] = np.dtype(np.uint64), np.dtype(np.int64)  # items, lengths

    @property
    def key(self) -> list[str]:
        return self.past.histories[self.name].by

    @property
    def answer_bytes(self) -> int:
        return self.past.histories[self.name].length * _BYTES_PER_ITEM

    def events(self, rows: Rows, keys: Array, asked: Grouped | None) -> Array:
        history = self.past.histories[self.name]
        chosen = (rows.weights > 0) & (keys != ABSENT) & (rows.hashes[history.of] != ABSENT)
        chosen &= rows.conditions[history.where] if history.where else True
        seconds, items = rows.seconds[chosen], rows.hashes[history.of][chosen]
        periods = self.past.first_to_hold(seconds)
        return events.records_of(ENTRY_EVENT, keys[chosen], periods, seconds, items, rows.day)

    def timeline(self, folded: Array, since: Array) -> HistoryTimeline:
        return HistoryTimeline(self.past, self.past.histories[self.name].length, folded, since)

    def in_order(self, since: Array) -> Array:
        return since.take(np.lexsort([since[name] for name in ("day", "item", "time", "key")]))

    def answers(
        self, timeline: HistoryTimeline, totals: CounterTimeline, questions: Array, bounds: Array
    ) -> Iterator[Array]:
        lists = timeline.at(questions)
        for start, stop in pairwise(bounds):
            offsets = lists.offsets[start : stop + 1]
            yield from (lists.ids[offsets[0] : offsets[-1]], np.diff(offsets))

    def columns(self, places: Array, answers: list[list[Array]]) -> Columns:
        lists = from_values(Bags.of(*map(np.concatenate, zip(*answers, strict=True))))
        return {self.name: pa.DictionaryArray.from_arrays(places, lists, safe=False)}


def series_of(past: Past) -> list[CounterSeries | HistorySeries]:
    """In the order of `series_names`."""
    counters = [CounterSeries(past, key) for key in past.counters]
    return [*counters, *(HistorySeries(past, name) for name in past.histories)]
