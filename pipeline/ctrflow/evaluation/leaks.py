"""Label leaks: features that alone nearly give the label away.

Each feature gets a model of its own, the mean label for each of its values, which is fitted on
training rows and scored on validation rows. AUC does not decide: where clicks are rare, an honest
feature can reach 0.95 and still leave most of the label unexplained.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ctrflow.evaluation.ranking import Ranking, Scored, auc
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import Schema
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.texts import Array

# The share of a binary label's entropy, or of the variance of a number's ranks, that is a leak.
_OF_ENTROPY, _OF_VARIANCE = 0.6, 0.95
# So is picking out this share of a label's rows almost without a mistake, as a later outcome does.
_RECALL, _PRECISION = 0.5, 0.99
_LARGEST_SHARE = 2 / 3  # half of a label that most rows have is easy to pick out
_HARMLESS = 0.15  # a feature that explains less cannot meet that rule, which needs a sort
_LEAST_ROWS = 10  # of each label
_QUANTILES = 64
_ID_SLOTS = 1 << 20  # ids beyond share a slot, which bounds the memory
_PRIOR_ROWS = 2


@dataclass(frozen=True)
class Leak:
    feature: str
    evidence: str  # completes "The feature alone"


@dataclass(frozen=True)
class _Rows:
    batch: Batch
    targets: Array
    weights: Array


def find_leaks(
    schema: Schema,
    training: Batch,
    valid: Batch,
    kept_negatives: float,
    task: TaskSpec | None = None,
) -> list[Leak] | None:
    """None if the rows are too few to tell.

    `kept_negatives` is the share of non-clicks that `training` has, against `valid`. The
    task is by default the label's.
    """
    task = task or schema.tasks[0]
    training, valid = (_trained_on(task, batch) for batch in (training, valid))
    leaks = _find(schema, task, (training, kept_negatives), (valid, 1.0))
    if leaks is None and (half := len(training) // 2):  # few clicks were held out
        halves = (training.take(rows) for rows in (slice(0, half), slice(half, 2 * half)))
        return _find(schema, task, *((batch, kept_negatives) for batch in halves))
    return leaks


def _trained_on(task: TaskSpec, batch: Batch) -> Batch:
    weights = task.loss_weights(batch.labels, None)
    return batch if weights is None else batch.take(np.flatnonzero(weights))


def _find(schema: Schema, task: TaskSpec, *samples: tuple[Batch, float]) -> list[Leak] | None:
    if not all(len(batch) for batch, _ in samples):
        return None
    training = samples[0][0]

    def rows_of(batch: Batch, kept: float) -> _Rows:
        labels = batch.labels[task.name]
        targets = labels if task.is_binary else _ranks(labels, training.labels[task.name])
        weights = 1.0 if batch.weights is None else batch.weights
        return _Rows(batch, targets, weights / np.where(batch.labels[schema.label], 1, kept))

    fitted, held_out = (rows_of(*sample) for sample in samples)
    if not all(_can_tell(rows, is_binary=task.is_binary) for rows in (fitted, held_out)):
        return None
    leaks = []
    for feature in (own for own in schema.specs if own.name not in schema.vectors):
        slots = _slots(feature, fitted, held_out)
        means = _means(slots[0], fitted, max(own.max() for own in slots) + 1)
        evidence = _evidence(task, means[slots[1]], held_out)
        # A few validation rows can agree with a feature by chance.
        if evidence and _evidence(task, means[slots[0]], fitted):
            leaks.append(Leak(feature.name, evidence))
    return leaks


def _can_tell(rows: _Rows, *, is_binary: bool) -> bool:
    targets = rows.targets[rows.weights > 0]
    if is_binary:
        return bool(_LEAST_ROWS <= targets.sum() <= len(targets) - _LEAST_ROWS)
    return len(targets) >= 2 * _LEAST_ROWS and bool(np.ptp(targets))


def _ranks(labels: Array, among: Array) -> Array:
    """From 0 to 1, so that a few huge labels do not decide."""
    ordered = np.sort(among)
    ranks: Array = np.searchsorted(ordered, labels) + np.searchsorted(ordered, labels, "right")
    return ranks / (2 * len(ordered))


def _slots(feature: FeatureSpec, fitted: _Rows, held_out: _Rows) -> list[Array]:
    """For both sets of rows: small numbers that are equal for like values."""
    values: list[Any] = [rows.batch[feature.name] for rows in (fitted, held_out)]
    if isinstance(values[0], Bags):
        return _binned(_telling_items(values, fitted), fitted)
    if feature.table:
        return [ids.astype(np.int64) % _ID_SLOTS for ids in values]
    return _binned(values, fitted)


def _binned(values: list[Array], fitted: _Rows) -> list[Array]:
    """By the quantiles of the low and of the high labels. A frequent value has its own bin."""
    is_high = fitted.targets > fitted.targets.mean()
    parts = [np.sort(values[0][rows]) for rows in (is_high, ~is_high)]
    steps = [max(len(part) // _QUANTILES, _LEAST_ROWS // 2) for part in parts]
    edges = np.concatenate([part[::step] for part, step in zip(parts, steps, strict=True)])
    edges = np.union1d(edges, np.nextafter(edges, -np.inf))
    return [np.searchsorted(edges, own) for own in values]


def _telling_items(bags: list[Bags], fitted: _Rows) -> list[Array]:
    """For each list, the mean labels of its highest and its lowest item, added up."""
    owners = np.repeat(np.arange(len(fitted.targets)), bags[0].lengths)
    by_item = _Rows(fitted.batch, fitted.targets[owners], fitted.weights[owners])
    means = _means(bags[0].ids % _ID_SLOTS, by_item, _ID_SLOTS)
    rated = [(means[own.ids % _ID_SLOTS], own.offsets[:-1]) for own in bags]
    return [np.maximum.reduceat(*own) + np.minimum.reduceat(*own) for own in rated]


def _means(slots: Array, rows: _Rows, count: int) -> Array:
    prior = _PRIOR_ROWS * rows.weights.mean()
    sums = np.bincount(slots, rows.targets * rows.weights, count)
    overall = sums.sum() / rows.weights.sum()
    means: Array = (sums + prior * overall) / (np.bincount(slots, rows.weights, count) + prior)
    return means


def _evidence(task: TaskSpec, scores: Array, rows: _Rows) -> str | None:
    scored = Scored(rows.targets, scores, rows.weights)
    mean = np.average(rows.targets, weights=rows.weights)
    if not task.is_binary:
        squares = np.square(rows.targets - scores), np.square(rows.targets - mean)
        left, whole = (np.average(own, weights=rows.weights) for own in squares)
        is_leak = (explained := 1 - left / whole) >= _OF_VARIANCE
        return f"explains {explained:.0%} of the variance of the label's ranks" if is_leak else None
    loss = np.average(task.errors(rows.targets, scores), weights=rows.weights)
    explained = 1 + loss / (mean * np.log(mean) + (1 - mean) * np.log(1 - mean))
    if explained >= _OF_ENTROPY:
        area = auc(rows.targets, scores)
        return f"gives an AUC of {area:.3f}, and explains {explained:.0%} of the label's entropy"
    if explained < _HARMLESS:
        return None
    opposite = Scored(1 - rows.targets, -scores, rows.weights)
    for kind, share, own in (("clicks", mean, scored), ("non-clicks", 1 - mean, opposite)):
        if share <= _LARGEST_SHARE and (recall := _recall_at_precision(own)) >= _RECALL:
            return f"picks out {recall:.0%} of the {kind} with hardly a mistake"
    return None


def _recall_at_precision(rows: Scored) -> float:
    ranking, most = Ranking(), 0.0
    ranking.add(rows)
    for at in ranking.levels():
        found, wrong = at.clicks_above + at.clicks, at.others_above + at.others
        most = max(most, found[found >= _PRECISION * (found + wrong)].max(initial=0))
    return most / float(rows.labels @ rows.weights)
