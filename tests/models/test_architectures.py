from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import ctrflow
from ctrflow.config import ModelConfig
from ctrflow.models.architectures import BUILT_IN
from support import SHOP, read, shop_logs, write_config, write_every_feature
from training_support import (
    NEEDS_GPU,
    assert_near_the_best_auc,
    assert_same_model,
    prepare,
    train,
    weights,
)

LAYERS = {"embedding_dim": 4, "bottom_mlp": [4], "top_mlp": [8]}
SHAPES = {
    "logistic": {},
    "dcnv2": LAYERS | {"cross_layers": 2, "cross_rank": 3},
    "deepfm": LAYERS,
    "finalmlp": LAYERS | {"second_mlp": [6], "heads": 2},
    "autoint": {"embedding_dim": 4, "top_mlp": [8], "attention_layers": 2, "attention_dim": 6},
}


def logits_by_formula(name, w, dense, vectors):
    """Each paper's equations, in NumPy."""

    def linear(layer, x):
        return x @ w[f"{layer}.weight"].T + w.get(f"{layer}.bias", 0)

    def hidden(layer, x):
        return np.maximum(linear(f"{layer}.0", x), 0)

    if name == "logistic":
        return dense @ w["weight"] + w["bias"] + sum(vectors)[:, 0]
    if name == "deepfm":
        factors = [vector[:, :-1] for vector in vectors]
        deep = hidden("top", np.hstack([hidden("bottom", dense), *factors]))
        pairs = sum((a * b).sum(1) for a, b in combinations(factors, 2))
        return linear("output", np.hstack([deep, dense]))[:, 0] + pairs + sum(vectors)[:, -1]
    if name == "autoint":
        x = fields = np.stack([*vectors, dense * w["dense_vectors"]], axis=1)
        for at in range(2):
            queries, keys, values, residuals = np.split(linear(f"attention.{at}", x), 4, axis=2)
            heads = []
            for head in (np.s_[..., :3], np.s_[..., 3:]):
                shares = softmax(np.einsum("rmd,rkd->rmk", queries[head], keys[head]), axis=2)
                heads.append(np.einsum("rmk,rkd->rmd", shares, values[head]))
            x = np.maximum(np.dstack(heads) + residuals, 0)
        deep = hidden("top", fields.reshape(len(x), -1))
        return linear("output", np.hstack([x.reshape(len(x), -1), deep]))[:, 0]
    x = first = np.hstack([hidden("bottom", dense), *vectors])
    if name == "dcnv2":
        for at in range(2):
            x = first * linear(f"crosses.{at}.1", linear(f"crosses.{at}.0", x)) + x
        return linear("output", hidden("top", x))[:, 0]
    gates = 2 / (1 + np.exp(-w["gates"]))
    a, b = hidden("first", x * gates[0]), hidden("second", x * gates[1])
    fused = np.einsum("rhi,hij,rhj->r", a.reshape(-1, 2, 4), w["fusion"], b.reshape(-1, 2, 3))
    return linear("output", np.hstack([a, b]))[:, 0] + fused


@pytest.mark.parametrize("name", SHAPES)
def test_each_learns_exports_and_follows_its_papers_formula(name):
    (logs := shop_logs(20_000)).to_csv("train.csv", index=False)
    model = SHAPES[name] | {"architecture": name}
    assert_near_the_best_auc(logs, ctrflow.run(write_config(data=SHOP, models={"m": model}), "out"))
    w, rows = weights("out/train/m/model"), pd.read_parquet("out/etl/valid")
    vectors = [w[column][rows[column]] for column in SHOP["categorical"]]
    expected = 1 / (1 + np.exp(-logits_by_formula(name, w, rows[["price"]].to_numpy(), vectors)))
    served = ctrflow.load_model("out").predict(pd.read_parquet("out/etl/raw/valid"))
    np.testing.assert_allclose(served, expected, atol=1e-5)


def test_a_key_has_one_type_and_each_architecture_keeps_its_own_default():
    """They share a `models` entry, where one's definition could silently replace another's."""
    owners = set()
    for name, network in BUILT_IN.items():
        assert ModelConfig(architecture=name).settings == network.settings_class()
        owners |= {(k, v.annotation) for k, v in network.settings_class.model_fields.items()}
    assert len(owners) == len(dict(owners)) > 10


def test_autoint_trains_sharded_to_the_same_model(cli):
    autoint = {"architecture": "autoint", "bottom_mlp": None, "optimizer": "sgd"}
    placements = {"user": "column_wise", "items": "row_wise", "day": "replicated"}
    prepare(one=autoint, two=autoint | {"workers": 2, "sharding": {"tables": placements}})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("two", "one", 1e-5)


def test_widths_of_their_own_sum_pooling_and_batch_norm_are_served_as_evaluated(tmp_path):
    model = {"embedding_dim": "auto", "max_embedding_dim": 20, "pooling": "sum", "dropout": 0.2}
    model |= {"embedding_dims": {"tags": 3, "items": 3, "brand": 7}, "batch_size": 128}
    model |= {"batch_norm": True, "batch_norm_inputs": True}
    ctrflow.run(write_every_feature(tmp_path), "out", {"models.main": model})
    widths = {name: values.shape[1:] for name, values in weights("out/train/main/model").items()}
    assert [widths[table] for table in ("tags", "items", "brand", "user")] == [
        (3,),
        (3,),
        (7,),
        (16,),
    ]
    served = ctrflow.load_model("out").predict(pd.read_parquet("out/etl/raw/valid"))
    evaluated = pd.read_parquet("out/evaluate/main/valid_scores.parquet")["score"]
    np.testing.assert_allclose(served, evaluated, atol=1e-5)


def test_batch_norm_takes_a_last_batch_of_one_row(cli):
    shop_logs(65).to_csv("train.csv", index=False)
    model = {"batch_norm": True, "batch_norm_inputs": True, "batch_size": 32, "epochs": 2}
    config = write_config(data=SHOP | {"valid": "train.csv"}, models={"m": model})
    cli("etl", config, "--out", "out")
    cli(*train("m"))
    assert read("out/train/m/summary.json")["rows"] == 130


@pytest.mark.parametrize("init", ["glorot_normal", "truncated_normal"])
def test_initial_weights_are_the_published_ones(cli, init):
    shape = {"embedding_dim": 64, "bottom_mlp": [64], "top_mlp": [300, 500], "init": init}
    prepare(m=shape | {"steps": 1, "checkpoint_at_start": True})
    cli(*train("m"))
    first = weights(next(Path("out/train/m/checkpoints").glob("step-000000000-*")))
    scaled, bound = first["top.2.weight"] / (2 / 800) ** 0.5, len(first["user"]) ** -0.5
    assert scaled.std() == pytest.approx(1 if init == "glorot_normal" else 0.88, abs=0.01)
    assert (np.abs(scaled).max() <= 2.0001) == (init == "truncated_normal")
    assert first["top.2.bias"].std() == pytest.approx(500**-0.5, rel=0.1)
    assert (first["user"].min(), first["user"].max()) == pytest.approx((-bound, bound), rel=0.01)


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16"),
        *(pytest.param("cuda", p, marks=NEEDS_GPU) for p in ("fp32", "tf32", "bf16")),
    ],
)
def test_lower_precision_learns_as_well(cli, device, precision):
    prepare(exact={}, m={"device": device, "precision": precision})
    cli("train", "config.yaml", "--out", "out")
    ours, exact = (read(f"out/train/{m}/summary.json")["valid"]["log_loss"] for m in ("m", "exact"))
    assert ours == pytest.approx(exact, abs=0.01)
    assert ours != exact or precision != "bf16"
