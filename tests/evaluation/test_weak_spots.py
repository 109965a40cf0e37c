"""Weak spots are found where they were planted, and not in noise."""

import numpy as np
import pyarrow as pa
import pytest

from ctrflow.evaluation.breakdown import break_down
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.weak_spots import weak_spots
from ctrflow.schema.tasks.binary import Binary
from ctrflow.schema.tasks.regression import Regression

ROWS = 20_000


def found(task, labels, scores, **columns):
    rows = Scored.of(labels.astype("f4"), scores.astype("f4"))
    batch = pa.record_batch({name: own.astype(str) for name, own in columns.items()})
    (measurement := Measurement(task)).add(rows)
    slices = break_down(task, lambda _names: [(rows, batch)], None, list(columns))["slices"]
    return weak_spots(task, measurement.finish()[0], slices)


def clicks(seed):
    """A perfect model, in which the tab moves the click rate much and the day not at all."""
    random = np.random.default_rng(seed)
    tab, day = random.integers(5, size=ROWS), random.integers(25, size=ROWS)
    logits = random.normal(size=ROWS) + tab - 2
    labels = random.logistic(size=ROWS) < logits
    return labels, 1 / (1 + np.exp(-logits)), {"tab": tab, "day": day}


@pytest.mark.parametrize("factor", [1, 0.7])
def test_noise_and_a_miss_that_all_rows_share_are_no_weak_spots(factor):
    for labels, scores, columns in map(clicks, range(5)):
        assert found(Binary("y"), labels, scores * factor, **columns) == []


def test_a_slice_that_is_ranked_at_random_or_overrated_is_named():
    labels, scores, columns = clicks(0)
    shuffled, is_chosen = scores.copy(), columns["tab"] == 3
    shuffled[is_chosen] = np.random.default_rng(0).permutation(scores[is_chosen])
    (spot,) = found(Binary("y"), labels, shuffled, **columns)
    assert (spot.where, spot.share) == ('tab is "3"', is_chosen.mean())
    assert spot.evidence.startswith(("AUC is 0.49", "AUC is 0.50", "AUC is 0.51"))
    is_chosen = columns["day"] == 7
    (spot,) = found(Binary("y"), labels, np.where(is_chosen, scores**0.4, scores), **columns)
    assert spot.where == 'day is "7"'
    assert f"{labels[is_chosen].mean():.1%} are observed" in spot.evidence


def test_larger_errors_count_unless_one_outlier_makes_them():
    random = np.random.default_rng(0)
    day, labels = random.integers(25, size=ROWS), random.normal(size=ROWS)
    labels[np.flatnonzero(day == 1)[0]] = 60
    assert found(Regression("y"), labels, np.zeros(ROWS), day=day) == []
    (spot,) = found(Regression("y"), labels * np.where(day == 2, 2, 1), np.zeros(ROWS), day=day)
    assert spot.where == 'day is "2"'
