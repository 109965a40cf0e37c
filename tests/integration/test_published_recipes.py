"""Each published recipe, with smaller layers and batches, learns a planted signal."""

from pathlib import Path

import pytest

from recipe_support import NARROW, assert_learns
from support import read

SMALLER = {
    "criteo-dlrm": NARROW | {"batch_size": 128, "steps": 400, "eval_every_steps": 100},
    "criteo-shared-table": NARROW | {"batch_size": 32, "steps": 1200},
    "criteo-tabular": {"top_mlp": [32, 16], "batch_size": 256},
    "criteo-dcnv2": NARROW | {"cross_rank": 8, "batch_size": 32, "epochs": 3},
    "avazu-offload": {"embedding_dim": 4, "top_mlp": [32], "batch_size": 8, "epochs": 3},
    "movielens-rating": {"embedding_dim": 8, "top_mlp": [32, 16], "batch_size": 256},
    "movielens-clicks": {"epochs": 1},
    "criteo-mlp": {"top_mlp": [32, 16], "batch_size": 32},
    "criteo-dlrm-tpu": {"tpu": "simulated", "batch_size": 128, "steps": 600},
}


@pytest.mark.parametrize("recipe", SMALLER)
def test_a_recipe_learns(cli, recipe):
    assert_learns(cli, recipe, SMALLER[recipe])


def test_synthetic_batches_hold_a_signal_and_go_through_every_stage(cli):
    data = {"train": {"synthetic": 20_000, "table_rows": [30, 20, 5]}, "label": "y"}
    data |= {"dense": ["x"], "categorical": ["a", "b", "c"]}
    cli("run", "demo", "--out", "out", f"--set=data={data}", "--set=etl={}")
    assert read("out/etl/model_size.json") == {"a": 29, "b": 19, "c": 4}
    assert read("out/evaluate/default/metrics.json")["valid"]["auc"] > 0.8
    assert not Path("out/etl/train").exists()
