"""Training in this process or in real ones, and reading the result without ctrflow's readers."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from ctrflow.config import ModelConfig
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.features import Schema, SparseFeature
from ctrflow.schema.lineage import Lineage
from ctrflow.training.model_spec import resolve_architecture
from support import has_ended, read, shop_logs, stage, wait_until, write_config

COMMAND = [sys.executable, "-m", "ctrflow"]
# A network with loopback alone, for servers that listen on every interface.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
ISOLATED += ['PATH=$PATH:/usr/sbin ip link set lo up; exec "$@"', "-"]
TENSORFLOW = {"backend": "tensorflow"}
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
# Every kind of lookup: single ids, a shared table, and two multi-valued columns.
TAGGED = {
    "train": "train.csv",
    "label": "y",
    "weight": "w",
    "dense": ["price"],
    "categorical": ["user", "item", "last_item", "day"],
    "multi_valued": {"tags": "|", "seen": "|"},
}
TAGGED_ETL = {"min_count": 1, "shared": {"items": ["item", "last_item", "seen"]}}
MODEL = {
    "embedding_dim": 8,
    "bottom_mlp": [8],
    "top_mlp": [16],
    "batch_size": 61,
    "steps": 40,
    "eval_every_steps": 40,
    "learning_rate": 0.05,
    "device": "cpu",
}
ODD_WIDTHS = {"embedding_dims": {"user": 14, "day": 3}, "pooling": "sum"}


def prepare(rows=2000, seed=0, **models):
    """Writes `config.yaml`, and runs its ETL in `out`. Each model is `MODEL` with changes."""
    logs, random = shop_logs(rows), np.random.default_rng(1)
    logs["last_item"], logs["day"] = random.integers([25, 3], size=(rows, 2)).T
    for name in ("tags", "seen"):
        logs[name] = ["|".join(map(str, random.integers(20, size=n % 4))) for n in range(rows)]
    logs.assign(w=random.choice([0.5, 1, 2], rows)).to_csv("train.csv", index=False)
    models = {name: MODEL | changes for name, changes in models.items()}
    config = write_config(seed=seed, data=TAGGED, etl=TAGGED_ETL, models=models)
    stage("etl", config, "--out", "out")


def train(name, *settings):
    """The command's arguments, with `KEY=VALUE` settings of that model."""
    overrides = [f"--set=models.{name}.{setting}" for setting in settings]
    return ["train", "config.yaml", "--out", "out", "--model", name, *overrides]


def weights(folder):
    """A model's layers and whole tables, by name."""
    index, found = read(f"{folder}/model.json"), load_file(f"{folder}/dense.safetensors")
    for table, rows in index["spec"]["features"]["tables"].items():
        found[table] = np.full((rows, index["spec"]["architecture"]["widths"][table]), np.nan)
    for chunk in index["chunks"]:
        values = load_file(f"{folder}/{chunk['file']}")["weight"]
        found[chunk["table"]][slice(*chunk["rows"]), slice(*chunk["columns"])] = values
    return found


def assert_same_model(name, other, tolerance=0.0):
    ours, theirs = (weights(f"out/train/{model}/model") for model in (name, other))
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], 0, tolerance, False, err_msg=key)
    summaries = [read(f"out/train/{model}/summary.json") for model in (name, other)]
    for key in ("steps", "rows", "best_step"):
        assert summaries[0][key] == summaries[1][key]


def assert_near_the_best_auc(logs, result):
    held_out = logs.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    assert result.metrics["valid"]["auc"] > roc_auc_score(held_out["y"], held_out["p"]) - 0.02


def checkpoints(name):
    """The whole ones, oldest first."""
    manifests = Path(f"out/train/{name}/checkpoints").glob("step-*/checkpoint.json")
    return sorted(manifest.parent for manifest in manifests)


@contextmanager
def running(*arguments, until, inside=()):
    """The command in a process group of its own, once its log has the text `until`."""
    with open("log.txt", "w") as log:
        command = [*inside, *COMMAND, *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def has_come():
        assert process.poll() is None, Path("log.txt").read_text()
        return until in Path("log.txt").read_text()

    try:
        wait_until(has_come, 180)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def assert_a_killed_child_ends_the_resumed_job(process, name):
    """`process` is from `running`, and `name` is what its second child is called."""
    children = psutil.Process(process.pid).children()
    children[1].kill()
    assert process.wait(20) == 1
    assert all(map(has_ended, children))
    log = Path("log.txt").read_text()
    assert "resuming at step" in log
    assert f"{name} of model m ended by SIGKILL" in log


def spec_of(tables, sparse, dense=(), task="binary", **model):
    features = [SparseFeature(name=n, table=t, multi_valued=n == "bag") for n, t in sparse.items()]
    schema = Schema(
        label="y", task=task, dense=list(dense), sparse=features, tables=tables, transform=""
    )
    architecture = resolve_architecture(ModelConfig(**model), schema)
    lineage = Lineage(data_digest="", files=[], rows=1)
    return ModelSpec(architecture=architecture, features=schema, lineage=lineage)


def start_workers_with(code, monkeypatch):
    """It runs first in each process that a job starts with this interpreter."""
    Path("startup").mkdir()
    Path("startup/sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(Path("startup").absolute())
