"""`counters: auto`: the keys whose past says most about the training rows' labels.

A candidate is a categorical column or a pair. Its counters are computed on a sample, as of each
row's period, so they are as unsure there as in use. Forward selection by least squares then takes
candidates while they explain enough of what the others leave.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ctrflow.etl.past.events import baselines, count_events, distinct, total_events
from ctrflow.etl.past.rows import Rows
from ctrflow.etl.past.timelines import CounterTimeline
from ctrflow.transform.kinds import counter
from ctrflow.transform.past import Past
from ctrflow.transform.texts import Array

SAMPLE_ROWS = 200_000
_MEASURES = [counter.MEASURES.index(name) for name in ("rate_ever", "rate_recent", "rows_medium")]
_MOST_KEYS, _MOST_PAIRED = 8, 10
_FEW_VALUES = 24  # an embedding learns all there is to know of such a column
_LEAST_PERIODS = 6
# A key must beat chance, in rows' variances, and add this share to what is explained.
_LEAST_GAIN, _LEAST_SHARE = 20.0, 0.002

_Measures = dict[tuple[str, ...], Array]  # by key


def choose_keys(past: Past, sample: Rows) -> list[list[str]]:
    """At least one. `sample` has the hashes of every column that may be part of a key."""
    sizes = {name: len(np.unique(own)) for name, own in sample.hashes.items()}
    candidates = _Candidates(past, sample)
    singles: _Measures = {(name,): candidates.measures([name]) for name in sizes}
    alone = _Regression(singles, sample.labels)
    paired = set(sorted(sizes, key=lambda name: -alone.gain((name,)))[:_MOST_PAIRED])
    pairs: _Measures = {
        pair: candidates.measures(list(pair))
        for pair in combinations([name for name in sizes if name in paired], 2)
        if len(np.unique(sample.keys(pair)))
        > 1.1 * max(*(sizes[name] for name in pair), _FEW_VALUES)
    }
    regression, chosen = _Regression(singles | pairs, sample.labels), list[list[str]]()
    left = [key for key in (*singles, *pairs) if len(key) > 1 or sizes[key[0]] > _FEW_VALUES]
    for key in (key for key in singles if key not in left):
        regression.take(key)
    while left and len(chosen) < _MOST_KEYS:
        # A pair must earn its place: alone, it would stand in for the better of its columns.
        best = max(left, key=lambda key: regression.gain(key) / len(key))
        if regression.gain(best) < max(_LEAST_GAIN, _LEAST_SHARE * regression.explained):
            break
        regression.take(best)
        chosen.append(list(best))
        left.remove(best)
    return chosen or [[max(sizes, key=lambda name: alone.gain((name,)))]]


class _Candidates:
    def __init__(self, past: Past, sample: Rows) -> None:
        if len(np.unique(past.period_of(sample.seconds))) < _LEAST_PERIODS:
            past = replace(
                past, every=max(int(np.ptp(sample.seconds)) // _LEAST_PERIODS, 1), delay=0
            )
        self._past, self._rows = past, sample
        self._asked, self._held = past.period_of(sample.seconds), past.first_to_hold(sample.seconds)
        self._none = np.empty(0, counter.COUNT)
        totals = CounterTimeline(past, self._none, np.concatenate(total_events(self._held, sample)))
        self._baselines = baselines(past, totals, self._asked)

    def measures(self, key: list[str]) -> Array:
        keys, rows = self._rows.keys(key), self._rows
        events = count_events(*distinct(keys, self._held), rows, rows.labels)
        questions, places = distinct(keys, self._asked)
        counts = CounterTimeline(self._past, self._none, events).at(questions)
        examples = np.empty(len(questions), np.int64)
        examples[places] = np.arange(len(places))
        values = counter.measures(
            self._past, counts, questions["period"], self._baselines[examples]
        )
        return values[_MEASURES].astype(np.float16).take(places, 1)


class _Regression:
    """On the features' covariances, from which each taken candidate is swept out."""

    def __init__(self, candidates: _Measures, labels: Array) -> None:
        width, self._rows = len(_MEASURES), len(labels)
        self._places = {
            key: slice(at * width, (at + 1) * width) for at, key in enumerate(candidates)
        }
        targets = (labels - labels.mean()) / (labels.std() or 1)
        products, sums = np.zeros((1, 1)), np.zeros(1)
        for start in range(0, len(labels), 8192):
            rows = slice(start, start + 8192)
            block = np.vstack([*(own[:, rows] for own in candidates.values()), targets[rows]])
            products, sums = products + block @ block.T, sums + block.sum(1)
        self._left = products - np.outer(sums, sums) / len(labels)

    @property
    def explained(self) -> float:
        return float(self._rows - self._left[-1, -1])

    def gain(self, key: tuple[str, ...]) -> float:
        """By how much the squared error would fall."""
        own = self._left[self._places[key], -1]
        return float(own @ self._inverse(key) @ own)

    def take(self, key: tuple[str, ...]) -> None:
        own = self._left[self._places[key]]
        self._left = self._left - own.T @ self._inverse(key) @ own

    def _inverse(self, key: tuple[str, ...]) -> Array:
        own = self._left[self._places[key], self._places[key]]
        return np.linalg.inv(own + 1e-5 * self._rows * np.eye(len(own)))
