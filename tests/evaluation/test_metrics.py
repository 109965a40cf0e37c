from math import comb
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from ctrflow.evaluation import sorting
from ctrflow.evaluation.breakdown import GroupedAuc, Slices, frequent_values, group_hashes
from ctrflow.evaluation.comparison import Comparison
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.schema.tasks.binary import Binary
from ctrflow.schema.tasks.regression import Regression

CLICK = Binary("y")
# A seed, the rows, the distinct scores, and how many rows are sorted in memory.
CASES = st.tuples(
    st.integers(0, 10**6),
    st.integers(4, 400),
    st.sampled_from([2, 9, 10**6]),
    st.sampled_from([40, 10**6]),
)


def draw(seed, rows, levels, *, weighted=False):
    random = np.random.default_rng(seed)
    scores = ((random.integers(levels, size=rows) + 0.5) / levels).astype(np.float32)
    labels = np.array([0, 1, 0, 1, *(random.random(rows - 4) < scores[4:])], np.float32)
    return Scored.of(
        labels, scores, random.uniform(0.1, 5, rows).astype("f4") if weighted else None
    )


def fed(target, rows, *columns, in_memory=10**6):
    with mock.patch.object(sorting, "RUN_RECORDS", in_memory):
        for start in range(0, len(rows.labels), 23):
            part = slice(start, start + 23)
            target.add(rows.take(part), *(column[part] for column in columns))
        return target.finish()


def well_ordered(labels, scores):
    """For each pair of a click and another row."""
    return (np.sign(scores[labels > 0][:, None] - scores[labels == 0].astype(float)) + 1) / 2


def ndcg(labels, scores):
    """scikit-learn refuses a list of one, and a last row without a click changes nothing."""
    return sk.ndcg_score([[*labels, 0]], [[*scores, -1]])


def reciprocal_rank(labels, scores):
    """Over all ways to place the best clicks among the rows that tie with them."""
    best = scores[labels > 0].max()
    above, tied = int((scores > best).sum()), int((scores == best).sum())
    clicks = int(labels[scores == best].sum())
    ways = (comb(tied - at, clicks - 1) / comb(tied, clicks) for at in range(1, tied + 1))
    return sum(share / place for place, share in enumerate(ways, above + 1))


def delong_error(pairs):
    return sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1)) ** 0.5


@settings(max_examples=60)
@given(CASES, st.booleans())
def test_binary_metrics_equal_scikit_learn(case, weighted):
    rows = draw(*case[:3], weighted=weighted)
    ours, curves = fed(Measurement(CLICK), rows, in_memory=case[3])
    labels, scores, weights = rows.labels, rows.scores.astype(float), rows.weights.astype(float)
    rate = np.average(labels, weights=weights)
    expected = {
        "auc": sk.roc_auc_score(labels, scores, sample_weight=weights),
        "log_loss": (loss := sk.log_loss(labels, scores, sample_weight=weights)),
        "average_precision": sk.average_precision_score(labels, scores, sample_weight=weights),
        "normalized_entropy": loss / sk.log_loss(labels, scores * 0 + rate, sample_weight=weights),
        "calibration": np.average(scores, weights=weights) / rate,
        "rows": len(labels),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    roc = np.stack(sk.roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)[:2])
    assert all(np.abs(roc.T - point).max(axis=1).min() < 1e-5 for point in curves["roc"])
    assert curves["roc"][-1] == [1, 1]


@settings(max_examples=40)
@given(CASES)
def test_the_interval_and_the_paired_errors_are_delongs(case):
    rows = draw(*case[:3])
    rival = np.where(rows.scores > 0.6, rows.scores, draw(case[0] + 1, *case[1:3]).scores)
    compared = fed(Comparison(CLICK), rows, rival, in_memory=case[3])
    ours, theirs = (well_ordered(rows.labels, scores) for scores in (rows.scores, rival))
    low, high = np.clip(ours.mean() + 1.959964 * delong_error(ours) * np.array([-1, 1]), 0, 1)
    interval = compared.candidate["auc_low"], compared.candidate["auc_high"]
    assert interval == pytest.approx((low, high), abs=1e-6)
    assert compared.auc_error == pytest.approx(delong_error(ours - theirs), abs=1e-9)
    hit = [np.where(rows.labels, s, 1 - s.astype(float)) for s in (rows.scores, rival)]
    assert compared.loss_error == pytest.approx(pd.Series(np.log(hit[1] / hit[0])).sem(), abs=1e-9)


def test_repeating_a_groups_rows_adds_no_certainty():
    rows, rival = draw(0, 300, 1000), draw(1, 300, 1000).scores
    once, places = fed(Comparison(CLICK), rows, rival), np.tile(np.arange(300), 9)
    grouped = Comparison(CLICK)
    grouped.add(rows.take(places), rival[places], group_hashes(pa.array(places.astype(str))))
    repeated = grouped.finish()
    assert repeated.auc_error == pytest.approx(once.auc_error, rel=0.01)
    assert repeated.loss_error == pytest.approx(once.loss_error, rel=0.01)


@settings(max_examples=25)
@given(CASES, st.sampled_from([1, 3, 50]))
def test_groups_and_slices_equal_scikit_learn_on_each_part(case, groups):
    rows = draw(*case[:3], weighted=True)
    names = np.random.default_rng(case[0]).choice(["", *map(str, range(groups))], case[1])
    column, frame = pa.array(names), pd.DataFrame(vars(rows) | {"name": names})
    aucs = {
        name: sk.roc_auc_score(own.labels, own.scores, sample_weight=own.weights.astype(float))
        for name, own in frame.groupby("name")
        if own.labels.nunique() == 2
    }
    weights = frame.weights.astype(float).groupby(names).sum()[[name for name in aucs if name]]
    mean = (
        np.average([aucs[name] for name in weights.index], weights=weights)
        if len(weights)
        else None
    )
    clicked = [own for name, own in frame.groupby("name") if name and own.labels.any()]
    lists = {
        key: np.mean([metric(own.labels, own.scores) for own in clicked]) if clicked else None
        for key, metric in {"ndcg": ndcg, "mrr": reciprocal_rank}.items()
    }
    gaps = pd.Series({name: (aucs[name] - mean) * own for name, own in weights.items()})
    error = gaps.sem() / weights.mean() if len(gaps) > 1 else None
    assert fed(GroupedAuc(), rows, column, in_memory=case[3]) == pytest.approx(
        {"grouped_auc": mean, "grouped_auc_error": error, "groups": len(weights)} | lists, abs=1e-7
    )
    values = frequent_values([column[:3], column[3:]])
    slices = fed(Slices(CLICK, values), rows, column, in_memory=case[3])
    assert sum(own["rows"] for own in slices) == case[1]
    counts = frame.name.value_counts()
    assert [own["rows"] for own in slices[:30]] == counts.tolist()[:30]
    for own in slices[:30]:
        assert (own["auc"], own["rows"]) == pytest.approx(
            (aucs.get(own["value"]), counts[own["value"]])
        )


def test_a_slice_has_the_grouped_auc_of_its_own_rows():
    rows, random = draw(0, 400, 9, weighted=True), np.random.default_rng(1)
    tabs, users = random.choice(["a", "b", "c"], 400), random.choice(["", *"uvwxyz"], 400)
    slices = fed(Slices(CLICK, ["b", "a"]), rows, pa.array(tabs), pa.array(users), in_memory=40)
    frame = pd.DataFrame(vars(rows) | {"tab": tabs, "user": users}).query("user != ''")
    for own, tab in zip(slices, "bac", strict=True):
        parts = [part for _, part in frame[frame.tab == tab].groupby("user")]
        aucs = [sk.roc_auc_score(p.labels, p.scores, sample_weight=p.weights) for p in parts]
        due = np.average(aucs, weights=[part.weights.sum() for part in parts])
        assert (own["grouped_auc"], own["groups"]) == pytest.approx((due, 6))


def test_one_long_list_with_a_long_tie():
    scores = np.repeat(np.float32([0.9, 0.5, 0.1]), [70_000, 80_000, 10])
    labels = np.isin(np.arange(len(scores)), [100_000, 150_005]) * np.float32(1)
    grouped = GroupedAuc()
    grouped.add(Scored.of(labels, scores), pa.array(["all"] * len(scores)))
    found = grouped.finish()
    assert found["ndcg"] == pytest.approx(ndcg(labels, scores), 1e-9)
    assert found["mrr"] == pytest.approx(np.mean(1 / np.arange(70_001, 150_001)), 1e-9)


def test_calibration_by_tenths_of_a_worked_example():
    scores = np.float32([0.25] * 8 + [0.5] * 2)
    labels = np.float32([1] + [0] * 7 + [1, 1])
    metrics, curves = fed(Measurement(CLICK), Scored.of(labels, scores))
    assert curves["calibration"] == [[0.25, 0.125], [0.5, 1]]
    assert (metrics["calibration"], metrics["calibration_error"]) == pytest.approx((1, 0.2))


def test_one_class_has_no_auc_and_says_so():
    metrics, _ = fed(Measurement(CLICK), Scored.of(np.zeros(3), np.float32([0, 0.5, 1])))
    assert (metrics["auc"], metrics["average_precision"]) == (None, None)
    assert "undefined" in metrics["note"]
    assert np.isfinite(metrics["log_loss"])


def test_regression_metrics():
    rows = Scored.of(np.array([1, 5]), np.array([2, 2]), np.array([3, 1]))
    metrics, _ = fed(Measurement(Regression("y")), rows)
    assert (metrics["rmse"], metrics["mae"]) == pytest.approx((3**0.5, 1.5))
    assert metrics["loss_error"] == pytest.approx(np.hypot(3 * (1 - 3), 1 * (9 - 3)) / 4)


def test_rows_with_an_unknown_label_count_in_no_metric():
    rows = draw(0, 200, 1000, weighted=True)
    is_known = np.arange(200) % 3 > 0
    partly = Scored.of(np.where(is_known, rows.labels, np.nan), rows.scores, rows.weights)
    metrics, _ = fed(Measurement(CLICK), partly)
    labels, scores, weights = (own[is_known].astype(float) for own in vars(rows).values())
    measures = {"auc": sk.roc_auc_score, "log_loss": sk.log_loss}
    for name, measure in measures.items():
        assert metrics[name] == pytest.approx(measure(labels, scores, sample_weight=weights))
    assert metrics["rows"] == is_known.sum()
