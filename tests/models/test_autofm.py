"""AutoFM, which a config without `models` trains."""

import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import ctrflow
from past_support import NEWS, news_logs
from support import SHOP, read, shop_logs, write_config
from training_support import assert_same_model, checkpoints, prepare, train, weights

AUTOFM = {"architecture": "autofm", "bottom_mlp": None, "learning_rate": None}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({}, "autofm"),
        ({"epochs": 3, "workers": 2, "pooling": "sum"}, "autofm"),
        ({"embedding_dim": 16}, "dlrm"),
        ({"backend": "tensorflow"}, "dlrm"),
        ({"architecture": "autofm", "top_mlp": [8]}, "autofm"),
    ],
)
def test_the_architecture_follows_from_the_entry(entry, expected):
    overrides = {f"models.default.{key}": value for key, value in entry.items()}
    config = ctrflow.load_config(write_config(data=SHOP), overrides)
    assert config.models["default"].architecture == expected


def test_it_finds_a_single_price_shrinks_noise_and_is_served_by_its_formula():
    logs, random = shop_logs(8000), np.random.default_rng(5)
    logs["price"] = logs["price"].round()
    logs.loc[logs["price"] == 6, ["y", "p"]] = 0, 0.0
    logs["noise"] = random.integers(40, size=len(logs))
    logs.to_csv("train.csv", index=False)
    columns = ["user", "item", "noise"]
    result = ctrflow.run(write_config(data=SHOP | {"categorical": columns}), "out")
    w, rows = weights("out/train/default/model"), pd.read_parquet("out/etl/valid")
    held_out = logs.loc[rows["__row__"]]
    assert result.metrics["valid"]["auc"] > roc_auc_score(held_out["y"], held_out["p"]) - 0.01
    assert w["strictness"][2] > w["strictness"][:2].max() + 1

    x = rows[["price"]].to_numpy()
    own = {key.removeprefix("dense_fields."): w[key][0] for key in w if "dense_fields" in key}
    ramps = (np.clip((x - own["starts"]) * own["slopes"], 0, 1) - own["means"]) / 2
    fields = [*(w[name][rows[name]] for name in columns), np.hstack([ramps, x]) @ own["weight"]]
    factors = [field[:, :-1] for field in fields]
    hidden = np.hstack([*factors, x])
    for layer in ("top.0", "top.2"):
        hidden = np.maximum(hidden @ w[f"{layer}.weight"].T + w[f"{layer}.bias"], 0)
    logits = hidden @ w["output.weight"][0] + w["output.bias"] + sum(fields)[:, -1]
    logits += own["bins"][np.searchsorted(own["edges"], x[:, 0])]
    logits += sum((a * b).sum(1) for a, b in combinations(factors, 2))
    served = ctrflow.load_model("out").predict(pd.read_parquet("out/etl/raw/valid"))
    np.testing.assert_allclose(served, 1 / (1 + np.exp(-logits)), atol=1e-5)
    assert served[held_out["price"] == 6].mean() < 0.1


def test_on_many_columns_and_few_clicks_it_starts_stably_and_nears_logistic_regression(cli):
    """The signal is additive, so logistic regression is the true model."""
    random, rows = np.random.default_rng(0), 24_000
    sizes = {f"s{at}": size for at, size in enumerate(np.geomspace(3, 30_000, 26).astype(int))}
    logs = pd.DataFrame({name: random.zipf(1.2, rows) % size for name, size in sizes.items()})
    effects = sum(random.normal(0, 0.4, sizes[name])[logs[name]] for name in list(sizes)[::4])
    logs["y"] = (random.random(rows) < 1 / (1 + np.exp(3.3 + effects.mean() - effects))) * 1
    splits = {"train": logs[:7200], "valid": logs[7200:8000], "test": logs[8000:]}
    for name, own in splits.items():
        own.to_csv(f"{name}.csv", index=False)
    files = {name: f"{name}.csv" for name in splits}
    write_config(data=files | {"label": "y", "categorical": [*sizes]})
    for stage in ("etl", "train", "evaluate"):
        cli(stage, "config.yaml", "--out", "out")

    points, clicks = read("out/train/default/history.json")["points"], splits["train"]["y"]
    assert points[0]["train_loss"] < 1.2 * log_loss(clicks, np.full(len(clicks), clicks.mean()))
    assert [point for point in points if "valid_auc" in point] == points[-1:]

    hot = OneHotEncoder().fit_transform(logs[[*sizes]])
    scores = (
        LogisticRegression(C=c).fit(hot[:7200], clicks).decision_function(hot)
        for c in (0.01, 0.03, 0.1, 0.3)
    )
    chosen = max(scores, key=lambda own: roc_auc_score(splits["valid"]["y"], own[7200:8000]))
    peer = roc_auc_score(splits["test"]["y"], chosen[8000:])
    assert read("out/evaluate/default/metrics.json")["test"]["auc"] > peer - 0.005


def test_it_shards_offloads_and_resumes_like_any_other(cli):
    placements = {"user": "column_wise", "items": "row_wise", "day": "replicated"}
    two = AUTOFM | {"workers": 2, "sharding": {"tables": placements}}
    stopped = AUTOFM | {"checkpoint_every_steps": 15}
    prepare(one=AUTOFM, two=two, offloaded=AUTOFM | {"offload": "disk"}, stopped=stopped)
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("two", "one", 1e-4)
    assert_same_model("offloaded", "one")

    shutil.rmtree(checkpoints("stopped")[-1])
    shutil.rmtree("out/train/stopped/model")
    cli(*train("stopped"))
    assert read("out/train/stopped/summary.json")["resumed_from_step"] == 15
    assert_same_model("stopped", "one")


def test_with_counters_it_shards_and_resumes_too(cli):
    news_logs(20).to_csv("train.csv", index=False)
    one = {"steps": 30, "eval_every_steps": 10}
    models = {
        "one": one,
        "two": one | {"workers": 2},
        "stopped": one | {"checkpoint_every_steps": 15},
    }
    for stage in ("etl", "train"):
        cli(stage, write_config(data=NEWS, models=models), "--out", "out")
    assert_same_model("two", "one", 1e-4)

    shutil.rmtree(checkpoints("stopped")[-1])
    shutil.rmtree("out/train/stopped/model")
    assert "resuming at step 15" in cli(*train("stopped"))
    assert_same_model("stopped", "one")


def test_a_step_leaves_the_rows_of_other_batches_alone(cli):
    prepare(m=AUTOFM | {"batch_size": 4, "steps": 1, "checkpoint_at_start": True})
    cli(*train("m"))
    first, last = weights(checkpoints("m")[0]), weights("out/train/m/model")
    assert 1 <= (first["user"] != last["user"]).any(axis=1).sum() <= 4
