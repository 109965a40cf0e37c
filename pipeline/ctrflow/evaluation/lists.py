"""NDCG and MRR: how near the top of its group's list each click stands.

A row takes one place whatever its weight. Tied rows give the mean over all their orders.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ctrflow.evaluation.ranking import Levels, Ranking, totals_by_key
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.transform.texts import Array

_SPAN = 1 << 16  # the places that are summed at once


def list_metrics(ranking: Ranking) -> Metrics:
    """The means over the groups that have a click."""
    discounts, groups, ndcg, mrr = _Discounts(), 0, 0.0, 0.0
    for _, sums in totals_by_key(_by_level(ranking.levels(weighted=False), discounts)):
        clicks, gains, reciprocal_ranks = sums[:, sums[0] > 0]
        groups += len(clicks)
        ndcg += float((gains / discounts.up_to(clicks)).sum())
        mrr += float(reciprocal_ranks.sum())
    if not groups:
        return {"ndcg": None, "mrr": None}
    return {"ndcg": min(ndcg / groups, 1.0), "mrr": min(mrr / groups, 1.0)}


class _Discounts:
    """Sums of 1 / log2(1 + place), without a table as long as the largest group."""

    def __init__(self) -> None:
        self._before = [0.0]  # each span

    def up_to(self, places: Array) -> Array:
        spans, within = np.divmod(places.astype(np.int64), _SPAN)
        sums = np.empty(len(places))
        for span in np.flatnonzero(np.bincount(spans)).tolist():
            while len(self._before) <= span:
                self._before.append(self._before[-1] + _sums_within(len(self._before) - 1)[-1])
            sums[spans == span] = self._before[span] + _sums_within(span)[within[spans == span]]
        return sums


@lru_cache(maxsize=4)
def _sums_within(span: int) -> Array:
    places = np.arange(1, _SPAN + 1) + span * _SPAN
    return np.concatenate([[0], np.cumsum(1 / np.log2(1 + places))])


def _by_level(levels: Iterator[Levels], discounts: _Discounts) -> Iterator[tuple[Array, Array]]:
    """The clicks, the gain and the reciprocal rank of each level that has a click."""
    for at in levels:
        if not (has_click := at.clicks > 0).any():
            continue
        clicks, tied = at.clicks[has_click], (at.clicks + at.others)[has_click]
        above = (at.clicks_above + at.others_above)[has_click]
        gains = clicks / tied * (discounts.up_to(above + tied) - discounts.up_to(above))
        is_first, ranks = at.clicks_above[has_click] == 0, np.zeros(len(clicks))
        ranks[is_first] = _reciprocal_ranks(above[is_first], tied[is_first], clicks[is_first])
        yield at.groups[has_click], np.stack([clicks, gains, ranks])


def _reciprocal_ranks(above: Array, tied: Array, clicks: Array) -> Array:
    """The expected 1 / place of the first of `clicks` among `tied` rows in random order."""
    expected, none_yet = np.zeros(len(tied)), np.ones(len(tied))
    left, done = np.arange(len(tied)), 0
    while len(left):
        steps = done + np.arange(max(min(done, _SPAN // len(left)), 1))
        own_clicks = clicks[left, None]
        chances = own_clicks / np.maximum(tied[left, None] - steps, own_clicks)
        misses = np.cumprod(np.column_stack([none_yet[left], 1 - chances]), axis=1)
        expected[left] += (misses[:, :-1] * chances / (above[left, None] + steps + 1)).sum(axis=1)
        none_yet[left], done = misses[:, -1], done + len(steps)
        left = left[none_yet[left] > np.finfo(float).eps ** 2]
    return expected
