"""Each published recipe, with smaller layers and batches, learns a planted signal."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ctrflow import load_config
from support import shop_logs
from training_support import read

ROWS = 20_000
NARROW = {"embedding_dim": 8, "bottom_mlp": [16, 8], "top_mlp": [32, 16]}
SMALLER = {
    "criteo-dlrm": NARROW | {"batch_size": 128, "steps": 400, "eval_every_steps": 100},
    "criteo-shared-table": NARROW | {"batch_size": 32, "steps": 1200},
    "criteo-tabular": {"top_mlp": [32, 16], "batch_size": 256},
    "criteo-dcnv2": NARROW | {"cross_rank": 8, "batch_size": 32, "epochs": 3},
    "avazu-offload": {"embedding_dim": 4, "top_mlp": [32], "batch_size": 8, "epochs": 3},
    "movielens-rating": {"embedding_dim": 8, "top_mlp": [32, 16], "batch_size": 256},
    "movielens-clicks": {"epochs": 1},
}


def write_in_published_layout(recipe, logs):
    """Returns the true probabilities, given the columns that the layout has room for."""
    config = load_config(recipe)
    path = Path(config.data.train[0].replace("*", "0"))
    path.parent.mkdir(parents=True)
    if recipe.startswith("criteo"):
        known = {"label": logs["y"], "I1": logs["price"], "C1": logs["user"], "C2": logs["item"]}
        frame = pd.DataFrame({name: at for at, name in enumerate(config.data.columns)} | known)
        frame.to_csv(path, sep="\t", index=False, header=False)
        return logs["p"]
    chances = logs.groupby(["user", "item"])["p"].transform("mean")
    rating = np.where(logs["y"], 5, 2)
    if recipe == "avazu-offload":
        names = enumerate(config.data.categorical)  # the real ones describe a device or a site too
        frame = pd.DataFrame({name: logs["user" if at % 2 else "item"] for at, name in names})
        frame = frame.assign(click=logs["y"], hour=14102100)
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    elif recipe == "movielens-rating":
        rows = zip(logs["user"], logs["item"], rating, strict=True)
        path.write_text("".join(f"{user}::{movie}::{stars}::0\n" for user, movie, stars in rows))
    else:
        frame = pd.DataFrame({"userId": logs["user"], "movieId": logs["item"], "rating": rating})
        frame.to_csv(path, index=False)
    return chances


@pytest.mark.parametrize("recipe", SMALLER)
def test_a_recipe_learns(cli, recipe):
    logs = shop_logs(ROWS)
    logs["p"] = write_in_published_layout(recipe, logs)
    smaller = [f"--set=models.main.{key}={value}" for key, value in SMALLER[recipe].items()]
    for stage in ("etl", "train", "evaluate"):
        cli(stage, recipe, "--out", "out", *smaller)
    valid = read("out/evaluate/main/metrics.json")["valid"]
    held_out = logs.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    if recipe == "movielens-rating":
        assert valid["rmse"] < 1.04 * 3 * ((held_out["y"] - held_out["p"]) ** 2).mean() ** 0.5
    else:
        assert valid["auc"] > roc_auc_score(held_out["y"], held_out["p"]) - 0.04


def test_synthetic_batches_hold_a_signal_and_go_through_every_stage(cli):
    data = {"train": {"synthetic": 20_000, "table_rows": [30, 20, 5]}, "label": "y"}
    data |= {"dense": ["x"], "categorical": ["a", "b", "c"]}
    cli("run", "demo", "--out", "out", f"--set=data={data}", "--set=etl={}", "--set=models.dlrm={}")
    assert read("out/etl/model_size.json") == {"a": 29, "b": 19, "c": 4}
    assert read("out/evaluate/dlrm/metrics.json")["valid"]["auc"] > 0.8
    assert not Path("out/etl/train").exists()
