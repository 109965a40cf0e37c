"""The step that a GPU runs, against the CPU's kernels and torch's own optimizers."""

import threading
from contextlib import chdir
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves
from upath import UPath

import ctrflow
import signals
from ctrflow.config import ModelConfig
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import repeated
from ctrflow.embeddings import numba_update
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.initial import initialise
from ctrflow.embeddings.joint import JointTables
from ctrflow.models.architectures import BUILT_IN
from ctrflow.schema.lineage import Lineage
from ctrflow.training.hyperparameters import Hyperparameters
from ctrflow.training.job import TrainingJob
from ctrflow.training.model_spec import new_spec
from ctrflow.training.pytorch.learner import TorchLearner
from device_support import CpuAsDevice, Operators, train_as_on_a_gpu
from support import SHOP, read, shop_logs, stage, write_config
from training_support import MODEL, NEEDS_GPU, assert_same_model, train

CPU, CUDA = torch.device("cpu"), pytest.param("cuda", marks=NEEDS_GPU)
LISTS = "multi_valued", "sequences"
DATA = {
    "plain": {"train": "train.parquet", "label": signals.ALL_FOUR["label"], "weight": "w"}
    | {"dense": ["price"], "categorical": ["user", "item"]},
    "tasks": {key: own for key, own in signals.ALL_FOUR.items() if key not in LISTS},
    "lists": signals.ALL_FOUR,
}
DLRM = {"architecture": "dlrm", "embedding_dim": 8, "bottom_mlp": [8]}
# Adagrad's first step on a weight has one size for any gradient, even one of rounding errors.
PLAIN = {"optimizer": "sgd", "learning_rate": 0.05, "table_learning_rate": 0.5}
SLOWER = {"table_learning_rate": 0.01}
MODELS = {
    "default": ("plain", PLAIN),
    "tasks": ("tasks", PLAIN),
    "adagrad": ("plain", DLRM),
    "rowwise": ("plain", DLRM | {"optimizer": "rowwise_adagrad"}),
    "adam": ("plain", DLRM | {"optimizer": "adam"}),
    "widths": ("plain", DLRM | PLAIN | {"embedding_dims": {"user": 3}, "batch_norm": True}),
    "lists": ("lists", PLAIN),
    "offloaded": ("lists", PLAIN | {"offload": "host", "table_optimizer": "adam"} | SLOWER),
}
CAPTURED = [name for name, (data, _) in MODELS.items() if data != "lists"]
UNFUSED = {"interaction": "concat"}  # on a CPU the dots are Numba's, which no replay sees
WAIT_WITH_SEQUENCES = {"bst"}
STEPS = 14  # two epochs, each of which ends with a short batch


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("encoded")):
        signals.all_four(1000).to_parquet("train.parquet")
        for name, data in DATA.items():
            stage("etl", write_config(data=data), "--out", name)
    return UPath(folder)


def begin(encoded, data, model, device):
    """A learner, and its batches."""
    dataset = Dataset.load(folder := encoded / data / "etl")
    schedule = {"batch_size": 140, "steps": STEPS, "warmup_steps": 6, "decay_steps": 6}
    config = ModelConfig(**{"architecture": "autofm", "top_mlp": [16]} | schedule | model)
    rows = dataset.open(folder, "train")
    spec = new_spec(config, dataset, Lineage(data_digest="", files=[], rows=rows.rows))
    names = dict.fromkeys(["name", "training_fingerprint", "encoded", "checkpoints", "model"], "m")
    settings = Hyperparameters.resolve(config, rows.rows)
    job = TrainingJob(config=config, spec=spec, settings=settings, seed=0, **names)
    tables = JointTables(spec, device, settings.table_optimizer, offload=config.offload != "none")
    learner = TorchLearner(job, tables, device, rows, dataset.splits["train"].label_mean)
    initialise(learner.shards(), spec, seed=0)
    batches = learner.prefetched(islice(repeated(rows, 140, 0, 0), STEPS))
    return learner, enumerate(batches, start=1)


def trained(*arguments):
    learner, batches = begin(*arguments)
    losses = [learner.step(batch, step) for step, batch in batches]
    found = {"losses": np.float32(list(map(float, losses))), **learner.dense_weights()}
    for shard in learner.shards():
        for part in ("weight", "state"):
            found[f"{shard.region.table}/{part}"] = shard.read(part, shard.region.rows)
    return found | learner.dense_state()


def device_of(name):
    return CpuAsDevice(CPU) if name == "cpu" else Device(torch.device(name))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", MODELS)
def test_a_device_trains_the_hosts_model(encoded, name, device):
    ours, host = (trained(encoded, *MODELS[name], own) for own in (device_of(device), Device(CPU)))
    torch.testing.assert_close(ours, host, rtol=1e-3, atol=1e-5 if device == "cpu" else 1e-3)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", CAPTURED)
def test_a_replayed_step_follows_the_batch_the_schedule_and_the_seed(encoded, name, device):
    data, model, graphed = MODELS[name][0], MODELS[name][1] | {"dropout": 0.2}, device_of(device)
    model |= UNFUSED if device == "cpu" and model.get("architecture") else {}
    ours = trained(encoded, data, model | {"cuda_graphs": True}, graphed)
    eager = trained(encoded, data, model, device_of(device))
    torch.testing.assert_close(ours, eager, rtol=0, atol=0 if device == "cpu" else 1e-3)
    # Three steps warm up, one is captured, and two are short.
    assert device == "cuda" or graphed.replays == STEPS - 6


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "logistic"])  # no layers
def test_bf16_changes_the_losses_only_slightly(encoded, name, device):
    data = "tasks" if BUILT_IN[name].is_multi_task else "plain"
    data = "lists" if BUILT_IN[name].needs_sequences else data
    rough, exact = (
        trained(encoded, data, PLAIN | {"architecture": name} | own, device_of(device))["losses"]
        for own in ({"precision": "bf16", "cuda_graphs": data != "lists"}, {})
    )
    assert 0 < np.abs(rough - exact).max() < 0.01


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS_GPU) for name in CAPTURED])
def test_a_step_never_waits_for_the_gpu(encoded, name, graphs, precision):
    data, model = MODELS[name]
    model = model | {"cuda_graphs": graphs, "precision": precision}
    learner, batches = begin(encoded, data, model, device_of("cuda"))
    try:
        for step, batch in batches:
            torch.cuda.set_sync_debug_mode("error" if step > 4 else "default")  # a capture waits
            learner.step(batch, step)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_neither_reads_from_the_device_nor_copies_to_it(encoded, name):
    """The meta device has no values, so reading one raises, as does a shape that depends on one."""
    data = "lists" if BUILT_IN[name].is_multi_task else "plain"
    data = "tasks" if name in WAIT_WITH_SEQUENCES else data
    model = {"architecture": name, "optimizer": "adam" if name == "dlrm" else "adagrad"}
    learner, batches = begin(encoded, data, model, device_of("meta"))
    step, batch = next(batches)
    with Operators() as recorded:
        assert learner.step(batch, step).is_meta
    for operator, *rest in recorded.calls:
        tensors = [own for own in tree_leaves(rest) if isinstance(own, torch.Tensor)]
        assert all(own.is_meta for own in tensors), operator


def test_the_training_thread_does_not_search_offloaded_ids(encoded, monkeypatch):
    learner, batches = begin(encoded, *MODELS["offloaded"], device_of("cpu"))
    threads, distinct = set(), numba_update.distinct
    monkeypatch.setattr(
        numba_update, "distinct", lambda ids: threads.add(threading.get_ident()) or distinct(ids)
    )
    for step, batch in batches:
        learner.step(batch, step)
    assert len(threads) == 1
    assert threading.get_ident() not in threads


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_checkpoints_pass_between_the_host_and_a_device(cli, monkeypatch, optimizer):
    shop_logs(1000).to_csv("train.csv", index=False)
    model = MODEL | {"optimizer": optimizer, "learning_rate": 0.005, "device": "auto", "steps": 24}
    model |= UNFUSED
    models = {"whole": model | {"device": "cpu"}, "moved": model | {"checkpoint_every_steps": 8}}
    stage("etl", write_config(data=SHOP, models=models), "--out", "out")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cli(*train("whole"))
    cli(*train("moved", "steps=8"))
    with monkeypatch.context() as patch:
        train_as_on_a_gpu(patch)
        cli(*train("moved", "steps=16", "cuda_graphs=true"))
    said = cli(*train("moved", "cuda_graphs=true"))
    assert "models.moved.cuda_graphs has no effect: torch finds no GPU" in said
    assert read("out/train/moved/summary.json")["resumed_from_step"] == 16
    assert_same_model("moved", "whole", 1e-5)


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ("plain", {"device": "cpu"}, "needs a GPU"),
        ("plain", {"offload": "host"}, "cannot capture the host's work for models.m.offload"),
        ("plain", {"workers": 2}, "is for one worker"),
        ("plain", {"backend": "tensorflow"}, "is not a setting of distribution: single"),
        ("lists", {}, "needs batches of one shape, which the lists in tags, recent"),
    ],
)
def test_what_cannot_be_captured_is_refused(data, model, message):
    config = write_config(data=DATA[data], models={"m": model | {"cuda_graphs": True}})
    with pytest.raises(ctrflow.UserError, match=f"models.m.cuda_graphs {message}"):
        ctrflow.load_config(config)
