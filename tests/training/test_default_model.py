"""AutoFM, which a config without `models` trains."""

import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from support import SHOP, shop_logs, write_config
from training_support import assert_same_model, checkpoints, prepare, read, train, weights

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


def test_a_step_leaves_the_rows_of_other_batches_alone(cli):
    prepare(m=AUTOFM | {"batch_size": 4, "steps": 1, "checkpoint_at_start": True})
    cli(*train("m"))
    first, last = weights(checkpoints("m")[0]), weights("out/train/m/model")
    assert 1 <= (first["user"] != last["user"]).any(axis=1).sum() <= 4
