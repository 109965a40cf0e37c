import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import ctrflow
from support import SHOP, SMALL, read, shop_logs, write_config


def train(cli, model, data=None, out="out"):
    config = write_config(data=SHOP | (data or {}), models={"m": SMALL | model})
    for stage in ("etl", "train", "evaluate"):
        cli(stage, config, "--out", out)
    return read(f"{out}/evaluate/m/metrics.json")["valid"]


@pytest.mark.parametrize("interaction", ["dot", "concat"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad", "adam"])
def test_a_planted_signal_is_learnt(cli, interaction, optimizer):
    (logs := shop_logs(20_000)).to_csv("train.csv", index=False)
    valid = train(cli, {"interaction": interaction, "optimizer": optimizer, "batch_size": 32})
    held_out = logs.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    assert valid["auc"] > roc_auc_score(held_out["y"], held_out["p"]) - 0.02


def test_the_best_weights_are_kept_and_a_rerun_gives_the_same(cli):
    shop_logs(700).to_csv("train.csv", index=False)
    model = {"epochs": 60, "embedding_dim": 16, "bottom_mlp": [16], "learning_rate": 0.2}
    valid = train(cli, model, {"split": {"valid": 0.5}})
    curve = [p["valid_auc"] for p in read("out/train/m/history.json")["points"] if "valid_auc" in p]
    assert curve[-1] < max(curve) - 0.01, "the model must overfit for this test to mean anything"
    assert valid["auc"] == max(curve)
    assert train(cli, model, {"split": {"valid": 0.5}}, out="again") == valid


def test_a_loss_that_is_not_finite_names_its_step_and_exports_nothing(cli):
    shop_logs(2000).to_csv("train.csv", index=False)
    model = SMALL | {"optimizer": "sgd", "learning_rate": 1e30}
    output = cli("run", write_config(data=SHOP, models={"m": model}), "--out", "out", status=1)
    assert "at step 2" in output
    assert "models.m.learning_rate" in output
    assert not Path("out/train").exists()
    assert not Path("out/export").exists()


def test_a_validation_split_without_a_click_is_said_and_not_promoted(cli, mlflow_client):
    shop_logs(100).assign(y=[1] + [0] * 99).to_csv("train.csv", index=False)
    shop_logs(11).assign(y=0).to_csv("valid.csv", index=False)
    data, model = SHOP | {"valid": "valid.csv"}, SMALL | {"batch_size": 4}
    output = cli("run", write_config(name="unclicked", data=data, models={"m": model}))
    assert re.search("is rejected.* AUC is undefined", output)
    valid = read("runs/unclicked/evaluate/m/metrics.json")["valid"]
    assert (valid["auc"], valid["rows"]) == (None, 11)
    assert not mlflow_client.get_registered_model("unclicked").aliases


@pytest.mark.parametrize("upstream", [False, True])
def test_downsampling_is_undone_at_a_click_rate_of_one_percent(upstream):
    logs, traffic = shop_logs(300_000, base=-5.75), shop_logs(100_000, seed=1, base=-5.75)
    assert 0.008 < traffic["p"].mean() < 0.012
    if upstream:
        logs = logs[(logs["y"] == 1) | (np.random.default_rng(0).random(len(logs)) < 0.1)]
    logs.to_csv("train.csv", index=False)
    sampling = {"keep_negatives": 0.1, "already_done": ["train"] if upstream else []}
    data = SHOP | {"downsample": sampling, "split": {"valid": 0.2}}
    result = ctrflow.run(write_config(data=data, models={"m": SMALL | {"epochs": 3}}), "out")
    model, valid = ctrflow.load_model("out"), result.metrics["valid"]
    assert model.predict(traffic).mean() == pytest.approx(traffic["p"].mean(), rel=0.1)
    assert valid["label_rate"] == pytest.approx(traffic["p"].mean(), rel=0.15)
    raw = pd.read_parquet("out/etl/raw/valid")
    weights = np.where(upstream & (raw["y"] == 0), 10, 1)
    expected = log_loss(raw["y"], model.predict(raw).astype(float), sample_weight=weights)
    assert valid["log_loss"] == pytest.approx(expected, abs=1e-5)


def test_row_weights_count_in_training_and_in_the_metrics(cli):
    frame = pd.DataFrame(
        {"y": [0, 1] * 2000, "w": [1, 3] * 2000, "price": 1, "user": "a", "item": 1}
    )
    frame.to_csv("train.csv", index=False)
    valid = train(cli, {"epochs": 4}, {"weight": "w", "valid": "train.csv"})
    assert valid["label_rate"] == 0.75
    assert valid["mean_score"] == pytest.approx(0.75, abs=0.02)


def test_regression_of_a_large_number_from_dense_columns_alone():
    x = np.random.default_rng(0).uniform(0, 3, 6000)
    pd.DataFrame({"cents": 1e5 * (1 + x), "x": x}).to_csv("train.csv", index=False)
    data = {"train": "train.csv", "label": {"column": "cents", "task": "regression"}, "dense": "x"}
    result = ctrflow.run(write_config(data=data), "out")
    assert result.metrics["valid"]["rmse"] < 5000
    scores = ctrflow.load_model("out").predict({"x": [1, 2.5]})
    np.testing.assert_allclose(scores, [2e5, 3.5e5], atol=1e4)
