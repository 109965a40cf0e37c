"""The joint tables against one plain torch embedding for each table, with torch's optimizers."""

import numpy as np
import pytest
import torch
from torch import nn

from ctrflow.config import ModelConfig
from ctrflow.embeddings import numba_update, torch_update
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.groups import groups_of
from ctrflow.embeddings.initial import initialise
from ctrflow.embeddings.joint import JointTables
from ctrflow.embeddings.rules import state_width
from ctrflow.schema.batch import Batch
from ctrflow.training.hyperparameters import Hyperparameters
from ctrflow.training.job import TrainingJob
from ctrflow.training.pytorch.learner import TorchLearner
from ctrflow.transform.bags import Bags
from training_support import NEEDS_GPU, spec_of

OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam"]
CPU = Device(torch.device("cpu"))
COLUMNS = {"a": "s", "b": "t", "c": "s", "bag": "t"}


def batch_of(spec, ids, **bags):
    return Batch(spec.features.places, {"ids": ids} | bags, {"y": np.zeros(len(ids), np.float32)})


def random_batch(spec, random):
    bags = Bags(random.integers(50, size=15), np.cumsum([0, 1, 3, 2, 1, 1, 4, 2, 1]))
    return batch_of(spec, random.integers([7, 50, 7], size=(8, 3)), bag_0=bags)


def rows_of(tables):
    return {s.region.table: s.read("weight", s.region.rows).copy() for s in tables.shards()}


class RowwiseAdagrad:
    def __init__(self, parameters):
        self.sums = {parameter: torch.zeros(len(parameter), 1) for parameter in parameters}

    @torch.no_grad()
    def step(self):
        for parameter, total in self.sums.items():
            gradient = parameter.grad.to_dense()
            total += gradient.square().mean(1, keepdim=True)
            parameter -= 0.1 * gradient / (total.sqrt() + 1e-8)


REFERENCES = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.1),
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, 0.1, eps=1e-8),
    "rowwise_adagrad": RowwiseAdagrad,
    "adam": lambda parameters: torch.optim.SparseAdam(parameters, 0.1, eps=1e-9),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("width", "pooling"), [(3, "mean"), (5, "sum")])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_equal_plain_embeddings(optimizer, width, pooling, offload, device):
    spec = spec_of({"s": 7, "t": 50}, COLUMNS, embedding_dims={"s": 3, "t": width}, pooling=pooling)
    joint = JointTables(spec, Device(torch.device(device)), optimizer, offload=offload)
    initialise(joint.shards(), spec, seed=0)
    s, t = (nn.Parameter(torch.tensor(rows)) for rows in rows_of(joint).values())
    reference, random = REFERENCES[optimizer]([s, t]), np.random.default_rng(0)
    for step in range(1, 7):
        batch = random_batch(spec, random)
        target = torch.tensor(random.normal(size=(8, 6 + 2 * width)))
        (joint.lookup_to_train(batch, 0.1, step).vectors.cpu() - target).square().sum().backward()
        joint.update()

        def rows(table, chosen):
            return nn.functional.embedding(torch.tensor(chosen), table, sparse=True)

        ids, bags = batch.ids, np.split(batch.bags[0].ids, batch.bags[0].offsets[1:-1])
        pooled = torch.stack([getattr(rows(t, bag), pooling)(0) for bag in bags])
        plain = [rows(s, ids[:, 0]), rows(t, ids[:, 1]), rows(s, ids[:, 2]), pooled]
        s.grad = t.grad = None
        (torch.cat(plain, dim=1) - target).square().sum().backward()
        reference.step()
    np.testing.assert_allclose(rows_of(joint)["s"], s.detach(), atol=2e-5)
    np.testing.assert_allclose(rows_of(joint)["t"], t.detach(), atol=2e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_cpu_kernel_equals_the_torch_version_and_touches_only_the_batch(optimizer):
    first, results = torch.randn(300, 5, generator=torch.Generator().manual_seed(0)), []
    for version in (numba_update, torch_update):
        rows, state = first.clone(), torch.zeros(300, state_width(optimizer, 5))
        random = np.random.default_rng(0)
        for step in (1, 2, 3):
            ids = torch.tensor(random.permutation(np.r_[:200, random.integers(200, size=300)]))
            gradients = torch.tensor(random.normal(size=(500, 5)), dtype=torch.float32)
            own = (rows, state) if version is numba_update else (rows[:200], state[:200])
            version.update_rows(*own, ids, gradients, optimizer, 0.05, step)
        assert rows[200:].equal(first[200:])
        results.append([rows, state])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_threads_gather_and_update_as_one_does(optimizer, monkeypatch):
    random, results = np.random.default_rng(0), []
    ids = torch.tensor(random.integers(5000, size=40_000))
    first, gradients = (
        torch.tensor(random.normal(size=(rows, 8)), dtype=torch.float32) for rows in (5000, 40_000)
    )
    for threads in (1, 3):
        monkeypatch.setattr(numba_update, "get_num_threads", lambda count=threads: count)
        rows, state = first.clone(), torch.zeros(5000, state_width(optimizer, 8))
        assert numba_update.gather_rows(rows, ids).equal(first[ids])
        numba_update.update_rows(rows, state, ids, gradients, optimizer, 0.05, 1)
        results.append([rows, state])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_reads_nothing_back_from_the_device(optimizer, device):
    """The meta device has no values, so on it any such read raises."""
    model = {"optimizer": optimizer, "batch_norm": True, "dropout": 0.1, "interaction": "dot"}
    spec, config = spec_of({"s": 7, "t": 50}, COLUMNS, **model), ModelConfig(**model)
    folders = dict.fromkeys(["name", "training_fingerprint", "encoded", "checkpoints", "model"], "")
    job = TrainingJob(
        config=config, spec=spec, settings=Hyperparameters.resolve(config, 99), seed=0, **folders
    )
    where = Device(torch.device(device))
    learner = TorchLearner(job, JointTables(spec, where, optimizer), where, None, label_mean=0.5)
    forbid = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda mode: None
    forbid("error")
    try:
        losses = [learner.step(random_batch(spec, np.random.default_rng(n)), n) for n in (1, 2)]
    finally:
        forbid("default")
    assert [loss.device.type for loss in losses] == [device, device]


def test_ids_never_pass_through_float32():
    spec = spec_of({"t": 2**24 + 2}, {"a": "t"}, embedding_dim=1)
    joint = JointTables(spec, CPU, "sgd")
    joint.shards()[0].write("weight", range(2**24, 2**24 + 2), np.float32([[1], [2]]))
    ids = np.int32([[2**24], [2**24 + 1]])
    assert joint.lookup(batch_of(spec, ids)).vectors.flatten().tolist() == [1, 2]


def test_offsets_are_the_running_sums_of_rows():
    spec = spec_of({"a": 4, "b": 6, "c": 3}, {"a": "a", "b": "b", "c": "c"})
    (group,) = groups_of(spec)
    assert group.ids(batch_of(spec, np.int32([[0, 0, 0]]))).tolist() == [0, 4, 10]
