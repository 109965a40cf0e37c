"""A counter's events and questions, as arrays of records."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ctrflow.arrays import to_numpy
from ctrflow.etl.past.rows import Rows
from ctrflow.etl.past.timelines import COUNT_EVENT, QUESTION, CounterTimeline
from ctrflow.transform.kinds import counter
from ctrflow.transform.past import ABSENT, Past
from ctrflow.transform.texts import GOLDEN, Array


def distinct(keys: Array, periods: Array) -> tuple[Array, Array]:
    """The distinct pairs of a key and a period, and each row's place among them."""
    encoded = pa.array(keys + periods.view(np.uint64) * GOLDEN).dictionary_encode()
    places, rows = to_numpy(encoded.indices), np.empty(len(encoded.dictionary), np.int64)
    rows[places] = np.arange(len(places))
    return records_of(QUESTION, keys[rows], periods[rows]), places


def count_events(groups: Array, places: Array, rows: Rows, labels: Array) -> Array:
    sums = (np.bincount(places, own, len(groups)) for own in (rows.weights, rows.weights * labels))
    events = records_of(COUNT_EVENT, groups["key"], groups["period"], rows.day, *sums)
    return events.compress((events["key"] != ABSENT) & (events["rows"] > 0))


def total_events(periods: Array, rows: Rows) -> list[Array]:
    groups, places = distinct(np.full(len(periods), counter.LABELS), periods)
    of_squares = records_of(QUESTION, np.full(len(groups), counter.SQUARES), groups["period"])
    labels = rows.labels
    return [
        count_events(groups, places, rows, labels),
        count_events(of_squares, places, rows, labels**2),
    ]


def baselines(past: Past, totals: CounterTimeline, periods: Array) -> Array:
    encoded = pa.array(periods).dictionary_encode()
    asked = to_numpy(encoded.dictionary)
    keys = (np.full(len(asked), key) for key in (counter.LABELS, counter.SQUARES))
    counts = (totals.at(records_of(QUESTION, own, asked)) for own in keys)
    sums = (counter.sums_at(past, own, asked) for own in counts)
    return counter.baseline(*sums).take(to_numpy(encoded.indices), 0)


def merged(events: Array) -> Array:
    """One for each key, period and day, in order, however the logs were cut into blocks."""
    events = events.take(np.lexsort((events["day"], events["period"], events["key"])))
    is_first = np.ones(len(events), bool)
    is_first[1:] = np.any([events[n][1:] != events[n][:-1] for n in ("key", "period", "day")], 0)
    firsts = events.compress(is_first)
    for name in ("rows", "labels"):
        firsts[name] = np.bincount(np.cumsum(is_first) - 1, events[name], len(firsts))
    return firsts


def records_of(dtype: np.dtype, *columns: Array | int) -> Array:
    records = np.empty(np.size(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def joined(parts: Sequence[Array], dtype: np.dtype) -> Array:
    """As bytes, since NumPy would copy records field by field."""
    return np.concatenate([np.empty(0, np.uint8), *(own.view(np.uint8) for own in parts)]).view(
        dtype
    )
