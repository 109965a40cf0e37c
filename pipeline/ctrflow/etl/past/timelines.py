"""One counter or history over all periods, for the keys of one shard.

Its input is `folded` records, which sum a key up to some period, and the `events` since. Each event
has the first period that holds it, and the day of its file.
"""

from itertools import pairwise

import numpy as np

from ctrflow.transform.bags import Bags
from ctrflow.transform.kinds.counter import COUNT
from ctrflow.transform.kinds.history import ENTRY, windows
from ctrflow.transform.past import Past
from ctrflow.transform.texts import Array

QUESTION = np.dtype([("key", "<u8"), ("period", "<i8")])
COUNT_EVENT = np.dtype([*QUESTION.descr, ("day", "<i8"), ("rows", "<f8"), ("labels", "<f8")])
ENTRY_EVENT = np.dtype([*ENTRY.descr, ("day", "<i8")])


class _Slots:
    """Numbers that order pairs of a key and a period as the pairs are ordered."""

    def __init__(self, keys: Array, periods: Array) -> None:
        self._keys, self.key_numbers = np.unique(keys, return_inverse=True)
        self._first = int(periods.min(initial=1 << 62)) - 1
        self._span = max(int(periods.max(initial=-1 << 62)) - self._first + 1, 1)

    def of(self, key_numbers: Array, periods: Array) -> Array:
        slots: Array = key_numbers * self._span + np.clip(periods - self._first, 0, self._span - 1)
        return slots

    def numbers_of(self, keys: Array) -> Array:
        """-1 for an unknown key. Sorted searches stay in the CPU's cache."""
        numbers, order = np.full(len(keys), -1), np.argsort(keys)
        if len(self._keys):
            found = np.searchsorted(self._keys, keys[order]).clip(max=len(self._keys) - 1)
            numbers[order] = np.where(self._keys[found] == keys[order], found, -1)
        return numbers


class CounterTimeline:
    def __init__(self, past: Past, folded: Array, events: Array) -> None:
        keys, periods = (np.concatenate([folded[own], events[own]]) for own in ("key", "period"))
        self._past, self._slots = past, _Slots(keys, periods)
        self._used, places = np.unique(
            self._slots.of(self._slots.key_numbers, periods), return_inverse=True
        )
        of_folded, of_events = places[: len(folded)], places[len(folded) :]
        counts = self._counts = np.zeros(len(self._used), COUNT)
        counts["key"][places], counts["period"][places] = keys, periods
        counts["first"] = counts["period"]
        counts["first"][of_folded] = folded["first"]
        for at, name in enumerate(("rows", "labels")):
            counts["sums"][:, :, at] = np.bincount(of_events, events[name], len(counts))[:, None]
        counts["sums"][of_folded] += folded["sums"]
        self._accumulate()

    def at(self, questions: Array) -> Array:
        """The counts of each key's last period up to the one asked for."""
        if not len(self._counts):
            return np.zeros(len(questions), COUNT)
        slots = self._slots.of(self._slots.numbers_of(questions["key"]), questions["period"])
        places = _sorted_search(self._used, slots) - 1
        counts = self._counts.take(places)
        counts["sums"][(places < 0) | (counts["key"] != questions["key"])] = 0
        return counts

    def fold(self, period: int) -> Array:
        keys, periods = self._counts["key"], self._counts["period"]
        is_last = np.ones(len(keys), bool)
        is_last[:-1] = (keys[1:] != keys[:-1]) | (periods[1:] > period)
        return self._counts.compress(
            is_last & (periods <= period) & (periods >= period - self._past.memory)
        )

    def _accumulate(self) -> None:
        """Each step adds the n-th period of every key to the one after it."""
        keys, periods, firsts, sums = (self._counts[name] for name in COUNT.names or ())
        begins, places = np.ones(len(keys), bool), np.arange(len(keys))
        begins[1:] = (keys[1:] != keys[:-1]) | (firsts[1:] - periods[:-1] > self._past.memory)
        depths = places - np.maximum.accumulate(places * begins)
        order = np.argsort(depths.astype(np.min_scalar_type(depths.max(initial=0))), kind="stable")
        for start, stop in pairwise(np.cumsum(np.bincount(depths)).tolist()):
            rows = order[start:stop]
            before = self._counts.take(rows - 1)
            left = self._past.decays(periods[rows] - before["period"])
            sums[rows] += before["sums"] * left[:, :, None]
            firsts[rows] = np.minimum(firsts[rows], before["first"])


class HistoryTimeline:
    def __init__(self, past: Past, length: int, folded: Array, events: Array) -> None:
        entries = np.empty(len(folded) + len(events), ENTRY)
        for name in ENTRY.names or ():
            entries[name] = np.concatenate([folded[name], events[name]])
        self._past, self._length = past, length
        self._slots = _Slots(entries["key"], entries["period"])
        times, ranks = np.unique(entries["time"], return_inverse=True)
        order = _order(self._slots.key_numbers * len(times) + ranks, entries["item"])
        self._entries = entries.take(order)
        self._used = self._slots.of(self._slots.key_numbers[order], self._entries["period"])

    def at(self, questions: Array) -> Bags:
        items = np.ascontiguousarray(self._entries["item"])
        return windows(items, *self._ranges(questions["key"], questions["period"]))

    def fold(self, period: int) -> Array:
        keys = np.unique(self._entries["key"])
        starts, stops = self._ranges(keys, np.full(len(keys), period))
        kept = windows(np.arange(len(self._entries)), starts[starts < stops], stops[starts < stops])
        return self._entries.take(kept.ids.astype(np.int64))

    def _ranges(self, keys: Array, periods: Array) -> tuple[Array, Array]:
        numbers = self._slots.numbers_of(keys)
        forgotten, stops = (
            _sorted_search(self._used, self._slots.of(numbers, last))
            for last in (periods - self._past.memory - 1, periods)
        )
        return np.maximum(forgotten, stops - self._length), stops


def _sorted_search(ordered: Array, wanted: Array) -> Array:
    """How many of `ordered` are at most each wanted number."""
    places, order = np.empty(len(wanted), np.int64), np.argsort(wanted)
    places[order] = np.searchsorted(ordered, wanted[order], "right")
    return places


def _order(first: Array, second: Array) -> Array:
    """As `np.lexsort`, which is slow, and so gets only the ties."""
    order = np.argsort(first)
    ordered, is_tied = first[order], np.zeros(len(order) + 1, bool)
    is_tied[1:-1] = ordered[1:] == ordered[:-1]
    tied = np.flatnonzero(is_tied[1:] | is_tied[:-1])
    order[tied] = order[tied][np.lexsort((second[order[tied]], ordered[tied]))]
    return order
