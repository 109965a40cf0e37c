"""The default model's speed, beside its accuracy: in its steps, and from a raw file."""

import json
import shutil
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import training
from benchmarks.harness import (
    CRITEO,
    PEERS,
    Bench,
    print_header,
    print_row,
    python_of_release_1,
)

_PYTHON = (sys.executable,)
_BRIEF = {"epochs": 1, "target_statistics": False, "eval_every_steps": 10**9}


class _Result(NamedTuple):
    to_model: float  # seconds
    whole: float
    auc: float
    peak: int


def against_release_1(bench: Bench) -> None:
    """The network alone, since target statistics are fitted after the steps."""
    data = CRITEO | {"train": bench.logs(bench.scaled(1_000_000, 10_000))}
    model = {"batch_size": 4096, "epochs": 1, "device": bench.device}

    def train(name: str, python: tuple[str, ...], **own: object) -> tuple[float, float]:
        out = bench.scratch / f"default-{name}"
        shutil.rmtree(out / "train", ignore_errors=True)
        config = bench.config(name, data=data, models={"default": model | own})
        for stage in ("etl", "train"):
            bench.run(*python, "-m", "ctrflow", stage, config, "--out", out)
        summary = json.loads((out / "train/default/summary.json").read_text())
        return summary["rows_per_second"], summary["valid"]["auc"]

    runs = bench.in_turns(
        {
            "The default": partial(train, "today", _PYTHON, target_statistics=False),
            "Release 1's": partial(train, "release_1", python_of_release_1(bench)),
            "TorchRec's medium DLRM": lambda: (training.torchrec_rate(bench, "Medium"), None),
        }
    )
    rates = {name: statistics.median(rate for rate, _ in own) for name, own in runs.items()}
    print_header("Model", "Rows a second", "The default's speed-up", "Validation AUC")
    for name, rate in rates.items():
        auc, ratio = runs[name][0][1], rates["The default"] / rate
        print_row(name, training.shown(rate), f"{ratio:.2f}", f"{auc:.4f}" if auc else "")


def from_a_raw_file(bench: Bench) -> None:
    """Each gets the same text, holds out a tenth, and is timed until it has saved its model.

    `ctrflow run` then goes on to evaluate, export and register it.
    """
    logs = bench.logs(bench.scaled(2_000_000, 10_000))
    test = bench.logs(bench.scaled(400_000, 2000), seed=1)
    bench.ctrflow("run", "demo", "--out", bench.emptied("warm-up"))  # compiles the kernels
    runs = bench.in_turns(
        {
            "ctrflow, one epoch": partial(_ours, bench, logs, test, _BRIEF),
            "ctrflow": partial(_ours, bench, logs, test, {}),
            "LightGBM": partial(_peer, bench, logs, test, "lightgbm"),
            "CatBoost": partial(_peer, bench, logs, test, "catboost"),
        }
    )
    medians = {name: statistics.median_low(own) for name, own in runs.items()}
    fastest = min(medians["LightGBM"][0], medians["CatBoost"][0])
    print_header("", "To a saved model", "Speed-up", "Test AUC", "Whole process", "Peak memory")
    for name, own in medians.items():
        speed = f"{own.to_model:.0f} s", f"{fastest / own.to_model:.2f}"
        print_row(name, *speed, f"{own.auc:.4f}", f"{own.whole:.0f} s", f"{own.peak / 1e9:.1f} GB")


def _ours(bench: Bench, logs: Path, test: Path, model: training.Model) -> _Result:
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    out, scores = bench.emptied("whole"), bench.scratch / "scores.parquet"
    config = bench.config("whole", data=CRITEO | {"train": logs}, models={"default": model})
    started, done = time.time(), bench.ctrflow("run", config, "--out", out)
    seconds = (out / "train/default/summary.json").stat().st_mtime - started
    bench.ctrflow("predict", out, test, "-o", scores)
    labels = pd.read_csv(test, sep="\t", header=None, usecols=[0])[0]
    auc = roc_auc_score(labels, pd.read_parquet(scores)["score"])
    return _Result(seconds, done.seconds, auc, done.peak_bytes)


def _peer(bench: Bench, logs: Path, test: Path, name: str) -> _Result:
    done = bench.run(sys.executable, PEERS / "trees.py", name, logs, test, bench.emptied("trees"))
    seconds = done.seconds - done.result["testing_seconds"]
    return _Result(seconds, seconds, done.result["auc"], done.peak_bytes)
