"""Running a published recipe, scaled down, on logs with a planted signal."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from ctrflow import load_config
from support import read, shop_logs

ROWS = 20_000
NARROW = {"embedding_dim": 8, "bottom_mlp": [16, 8], "top_mlp": [32, 16]}


def write_in_published_layout(recipe, logs):
    """Returns the true probabilities, given the columns that the layout has room for."""
    config = load_config(recipe)
    path = Path(config.data.train[0].replace("*", "0"))
    path.parent.mkdir(parents=True)
    chances = logs.groupby(["user", "item"])["p"].transform("mean")
    # The real columns describe a device or a site too. Constant ones would drown plain SGD.
    names = enumerate(config.data.categorical)
    describing = {name: logs["user" if at % 2 else "item"] for at, name in names}
    if recipe.startswith("criteo"):
        known = {"label": logs["y"], "I1": logs["price"], "C1": logs["user"], "C2": logs["item"]}
        known |= {} if config.data.dense else describing
        frame = pd.DataFrame({name: at for at, name in enumerate(config.data.columns)} | known)
        frame.to_csv(path, sep="\t", index=False, header=False)
        return logs["p"] if config.data.dense else chances
    rating = np.where(logs["y"], 5, 2)
    if recipe == "avazu-offload":
        frame = pd.DataFrame(describing).assign(click=logs["y"], hour=14102100)
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    elif recipe == "movielens-rating":
        rows = zip(logs["user"], logs["item"], rating, strict=True)
        path.write_text("".join(f"{user}::{movie}::{stars}::0\n" for user, movie, stars in rows))
    else:
        frame = pd.DataFrame({"userId": logs["user"], "movieId": logs["item"], "rating": rating})
        frame.to_csv(path, index=False)
    return chances


def assert_learns(run, recipe, changes, model="main"):
    logs = shop_logs(ROWS)
    logs["p"] = write_in_published_layout(recipe, logs)
    smaller = [f"--set=models.{model}.{key}={value}" for key, value in changes.items()]
    run("etl", recipe, "--out", "out", *smaller)
    for stage in ("train", "evaluate"):
        run(stage, recipe, "--out", "out", "--model", model, *smaller)
    valid = read(f"out/evaluate/{model}/metrics.json")["valid"]
    held_out = logs.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    if recipe == "movielens-rating":
        assert valid["rmse"] < 1.04 * 3 * ((held_out["y"] - held_out["p"]) ** 2).mean() ** 0.5
    else:
        assert valid["auc"] > roc_auc_score(held_out["y"], held_out["p"]) - 0.04
