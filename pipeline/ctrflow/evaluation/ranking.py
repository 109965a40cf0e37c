"""Rows in the order of their scores, which AUC and its kin are exact functions of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.sorting import SortedRecords
from ctrflow.transform.texts import Array

_SCORE_BITS = np.uint64(32)


@dataclass(frozen=True)
class Scored:
    """A block of held-out rows."""

    labels: Array
    scores: Array
    weights: Array

    @classmethod
    def of(cls, labels: Array, scores: Array, weights: Array | None = None) -> "Scored":
        ones = np.ones(len(labels), np.float32)
        return cls(labels, scores, ones if weights is None else weights)

    def take(self, rows: Array) -> "Scored":
        return Scored(self.labels[rows], self.scores[rows], self.weights[rows])


@dataclass(frozen=True)
class Levels:
    """Distinct scores from the highest down, group after group, with the weights at each."""

    keys: Array
    clicks: Array
    others: Array
    click_squares: Array  # sums of squared weights
    other_squares: Array
    clicks_above: Array  # within the group
    others_above: Array

    @property
    def groups(self) -> Array:
        return self.keys >> _SCORE_BITS

    @property
    def scores(self) -> Array:
        return _flipped(self.keys.astype(np.uint32)).view(np.float32).astype(np.float64)

    @property
    def beating_clicks(self) -> Array:
        """The clicks that rank above a row of this level. A tie counts half."""
        beating: Array = self.clicks_above + self.clicks / 2
        return beating

    @property
    def beating_others(self) -> Array:
        beating: Array = self.others_above + self.others / 2
        return beating


class Ranking:
    def __init__(self) -> None:
        self.records = SortedRecords()

    def add(self, rows: Scored, groups: Array | None = None, **fields: Array) -> None:
        """`groups` are numbers below 2**32. Scores are ranked within each."""
        without_minus_zero = rows.scores.astype(np.float32) + np.float32(0)
        key = _flipped(without_minus_zero.view(np.uint32)).astype(np.uint64)
        if groups is not None:
            key |= groups.astype(np.uint64) << _SCORE_BITS
        weight = rows.weights.astype(np.float32)
        self.records.add(key, is_click=rows.labels > 0, weight=weight, **fields)

    def levels(self, *, weighted: bool = True) -> Iterator[Levels]:
        """Unless `weighted`, each row counts once, or not at all if its weight is 0."""
        blocks = (_weights(block, weighted) for block in self.records.blocks())
        last_group, so_far = None, np.zeros((2, 1))
        for keys, sums in totals_by_key(blocks):
            groups = keys >> _SCORE_BITS
            starts = _starts(groups)
            above = np.cumsum(sums[:2], axis=1) - sums[:2]
            offsets = above[:, starts] - (groups[starts] == last_group) * so_far
            above -= np.repeat(offsets, np.diff(starts, append=len(keys)), axis=1)
            last_group, so_far = groups[-1], above[:, -1:] + sums[:2, -1:]
            yield Levels(keys, *sums, *above)

    def aucs(self) -> Iterator[tuple[Array, Array, Array]]:
        """The groups that have both labels, with each one's AUC and weight."""
        by_level = (
            (at.groups, np.stack([at.clicks, at.others, at.others * at.beating_clicks]))
            for at in self.levels()
        )
        for groups, sums in totals_by_key(by_level):
            has_both = sums[0] * sums[1] > 0
            clicks, others, ordered_pairs = sums[:, has_both]
            yield (
                groups[has_both],
                np.clip(ordered_pairs / (clicks * others), 0, 1),
                clicks + others,
            )


def auc(labels: Array, scores: Array) -> float | None:
    """None where all rows have one label."""
    ranking = Ranking()
    ranking.add(Scored.of(labels, scores))
    return next((float(area) for _, areas, _ in ranking.aucs() for area in areas), None)


def _flipped(bits: Array) -> Array:
    """Between a float32's bits and a number that falls as the float rises."""
    return np.where(bits >> np.uint32(31), bits, bits ^ np.uint32(0x7FFFFFFF))


def _weights(records: Array, weighted: bool) -> tuple[Array, Array]:
    weights = (records["weight"] if weighted else records["weight"] > 0).astype(np.float64)
    clicks = weights * records["is_click"]
    others = weights - clicks
    return records["key"], np.stack([clicks, others, clicks * clicks, others * others])


def _starts(keys: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))


def totals_by_key(blocks: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Sums the columns of sorted keys. A key may span blocks, and comes out once."""
    held: tuple[Array, Array] | None = None
    for keys, values in blocks:
        starts = _starts(keys)
        keys, sums = keys[starts], np.add.reduceat(values, starts, axis=1)
        if held and held[0][-1] == keys[0]:
            sums[:, 0] += held[1][:, -1]
            held = held[0][:-1], held[1][:, :-1]
        if held and len(held[0]):
            yield held
        held = keys, sums
    if held:
        yield held
