"""Tasks, sequences, vectors and position, each against the best score that its data allows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import signals
from support import read, stage, write_config


def evaluate(train, valid, data, **model):
    """The validation metrics and scores. Without keys, the config has no `models`."""
    train.to_parquet("train.parquet")
    valid.to_parquet("valid.parquet")
    files = {"train": "train.parquet", "valid": "valid.parquet", "label": "y"}
    write_config(data=files | data, **({"models": {"default": model}} if model else {}))
    for name in ("etl", "train", "evaluate"):
        stage(name, "config.yaml", "--out", "out")
    folder = "out/evaluate/default"
    return read(f"{folder}/metrics.json")["valid"], pd.read_parquet(
        f"{folder}/valid_scores.parquet"
    )


def best_auc(logs, label="y", chance="p"):
    known = logs.dropna(subset=label)
    return roc_auc_score(known[label], known[chance])


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ({}, {}),
        ({}, {"downsample": {"keep_negatives": 0.3}}),
        ({"architecture": "shared_bottom"}, {}),
        ({"architecture": "mmoe"}, {"downsample": {"keep_negatives": 0.5}}),
        ({"architecture": "ple"}, {}),
    ],
)
def test_each_task_nears_its_best_score_and_is_calibrated(model, more):
    valid = signals.outcomes(30_000, seed=1)
    metrics, scores = evaluate(signals.outcomes(50_000), valid, signals.TASKS | more, **model)
    tasks = metrics["tasks"]
    assert metrics["auc"] > best_auc(valid) - 0.01
    assert tasks["like"]["auc"] > best_auc(valid, "liked", "p_like") - 0.015
    assert tasks["buy"]["auc"] > best_auc(valid, "bought", "p_buy") - 0.015
    assert tasks["watch"]["rmse"] < 1.015 * (valid["ms"] - valid["p_watch"]).pow(2).mean() ** 0.5
    # Over all rows, so a missing like that was taken for 0 would show.
    for name in ("like", "buy", "watch"):
        assert scores[f"score_{name}"].mean() == pytest.approx(valid[f"p_{name}"].mean(), rel=0.06)
    assert (scores["score_buy"] <= scores["score"]).all()
    known = valid["liked"].notna()
    assert tasks["like"]["rows"] == known.sum()
    due = roc_auc_score(valid["liked"][known], scores["score_like"][known])
    assert tasks["like"]["auc"] == pytest.approx(due)


def test_a_skewed_label_is_predicted_in_its_own_units():
    valid, data = signals.outcomes(20_000, seed=1), {"categorical": ["user", "item"]}
    label = {"label": signals.TASKS["tasks"]["watch"]}
    _, scores = evaluate(signals.outcomes(50_000), valid, data | label)
    assert np.log(scores["score"] / valid["p_watch"]).abs().mean() < 0.12


@pytest.mark.parametrize(
    ("rule", "model"),
    [
        ("last", {}),
        ("seen", {}),
        ("similar", {}),
        ("seen", {"architecture": "din"}),
        ("similar", {"architecture": "din"}),
        ("last", {"architecture": "bst"}),
    ],
)
def test_a_sequence_nears_the_best_auc(rule, model):
    train, valid = signals.sequences(30_000, rule), signals.sequences(10_000, rule, seed=1)
    metrics, _ = evaluate(train, valid, signals.SEQUENCES, **model)
    assert metrics["auc"] > best_auc(valid) - 0.02


@pytest.mark.parametrize("model", [{}, {"architecture": "dcnv2"}])
def test_items_that_training_never_saw_are_ranked_by_their_vectors(model):
    signals.covers()[0].to_parquet("items.parquet")
    train = signals.by_cover(30_000, range(2000))
    valid = signals.by_cover(10_000, range(2000, 3000), seed=1)
    metrics, _ = evaluate(train, valid, signals.VECTORS, **model)
    assert metrics["auc"] > best_auc(valid) - (0.03 if model else 0.015)


@pytest.mark.parametrize("model", [{}, {"architecture": "dlrm"}])
def test_an_item_is_not_rewarded_for_its_position(model):
    valid = signals.ranked(20_000, seed=1)
    metrics, scores = evaluate(signals.ranked(60_000), valid, signals.POSITION, **model)
    logits = np.log(scores["score"] / (1 - scores["score"]))
    assert np.corrcoef(logits, valid["merit"])[0, 1] > 0.97
    by_clicks = valid.groupby("item")["y"].transform("mean")
    assert np.corrcoef(by_clicks, valid["merit"])[0, 1] < 0.8
    assert metrics["with_position"]["auc"] > best_auc(valid) - 0.005
    assert metrics["auc"] == pytest.approx(roc_auc_score(valid["y"], scores["score"]))
    assert metrics["calibration"] == pytest.approx(1, abs=0.04)
