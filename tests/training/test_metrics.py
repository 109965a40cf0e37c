import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from ctrflow.evaluation.metrics import compute_metrics


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(2, 400), st.sampled_from([2, 9, 10**6]), st.booleans())
def test_binary_metrics_equal_scikit_learn(seed, rows, levels, weighted):
    random = np.random.default_rng(seed)
    scores = ((random.integers(levels, size=rows) + 0.5) / levels).astype(np.float32)
    labels = np.array([0, 1, *(random.random(rows - 2) < scores[2:])], np.float32)
    weights = random.uniform(0.1, 5, rows).astype(np.float32) if weighted else None
    ours, exact = compute_metrics("binary", labels, scores, weights), scores.astype(float)
    for name, theirs in {
        "auc": sk.roc_auc_score,
        "log_loss": sk.log_loss,
        "average_precision": sk.average_precision_score,
    }.items():
        expected = theirs(labels, exact, sample_weight=weights.astype(float) if weighted else None)
        assert ours[name] == pytest.approx(expected, abs=1e-9)
    assert ours["rows"] == rows


def test_one_class_has_no_auc_and_says_so():
    metrics = compute_metrics("binary", np.zeros(3), np.float32([0, 0.5, 1]), None)
    assert (metrics["auc"], metrics["average_precision"]) == (None, None)
    assert "undefined" in metrics["note"]
    assert np.isfinite(metrics["log_loss"])


def test_regression_metrics():
    metrics = compute_metrics("regression", np.array([1, 5]), np.array([2, 2]), np.array([3, 1]))
    assert (metrics["rmse"], metrics["mae"]) == pytest.approx((3**0.5, 1.5))
