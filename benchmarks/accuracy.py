"""Test AUC of the default model and of the usual alternatives, on the same three splits."""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks import data_sets, id_tables
from benchmarks.data_sets import DataSet
from benchmarks.harness import PEERS, Bench, print_header, print_row

_PEERS = {
    "logistic": "Logistic",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "deepfm": "DeepFM",
    "dcn": "DCN",
}
_WITHOUT_NETWORK = ("unshare", "--map-root-user", "--net")  # for DeepCTR-Torch's version check


def on_real_data(bench: Bench) -> None:
    sets = {
        "ml-latest-small": data_sets.ml_latest_small(bench),
        "Adult": data_sets.adult(bench),
        "MovieLens 100K": data_sets.ml_100k(bench),
    }
    _compare(bench, sets, bench.repeats)


def on_synthetic_data(bench: Bench) -> None:
    _compare(bench, {"Synthetic": data_sets.synthetic(bench)}, seeds=1)


def on_id_tables(bench: Bench) -> None:
    _compare(bench, {"Requests": id_tables.requests(bench), "Apps": id_tables.apps(bench)}, seeds=1)


def _compare(bench: Bench, sets: dict[str, DataSet], seeds: int) -> None:
    print_header("Data", "ctrflow", *_PEERS.values(), "Lead over the best")
    for name, rows in sets.items():
        ours, *theirs = np.mean([_aucs(bench, _job(bench, rows, s)) for s in range(seeds)], axis=0)
        print_row(name, *(f"{auc:.4f}" for auc in (ours, *theirs)), f"{ours - max(theirs):+.4f}")


def _job(bench: Bench, rows: DataSet, seed: int) -> Path:
    """A config without `models`. The seed also draws a tenth of the training rows to validate."""
    types = {"label": "int8"} | dict.fromkeys(rows.dense, "float32")
    types |= dict.fromkeys([*rows.categorical, *rows.multi_valued], "string")
    train, folder = rows.train[: bench.scaled(len(rows.train), 2000)], bench.emptied("splits")
    is_valid = np.random.default_rng(seed).random(len(train)) < 0.1
    data = {key: getattr(rows, key) for key in ("dense", "categorical", "multi_valued")}
    for split, own in {
        "train": train[~is_valid],
        "valid": train[is_valid],
        "test": rows.test,
    }.items():
        data[split] = folder / f"{split}.parquet"
        own[list(types)].astype(types).to_parquet(data[split], index=False)
    return bench.config("accuracy", seed=seed, data=data | {"label": "label"})


def _aucs(bench: Bench, job: Path) -> list[float]:
    out = bench.emptied("accuracy")
    for stage in ("etl", "train", "evaluate"):
        bench.ctrflow(stage, job, "--out", out)
    ours = json.loads((out / "evaluate/default/metrics.json").read_text())["test"]["auc"]
    script = *_WITHOUT_NETWORK, sys.executable, PEERS / "accuracy_peers.py", job
    return [ours, *(bench.run(*script, peer).result["auc"] for peer in _PEERS)]
