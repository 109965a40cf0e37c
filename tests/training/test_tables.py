"""The joint table against one plain torch embedding for each table, with torch's optimizers."""

import numpy as np
import pytest
import torch
from torch import nn

from ctrflow.config.schema import Schema, SparseFeature
from ctrflow.data.batch import Bags, Batch
from ctrflow.embeddings import numba_update, torch_update
from ctrflow.embeddings.joint import JointTable, initial_rows
from ctrflow.embeddings.rules import state_width
from ctrflow.models.dlrm import DLRM
from ctrflow.models.spec import Architecture

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam"]


def schema(tables, sparse, dense=()):
    features = [SparseFeature(name=n, table=t, multi_valued=n == "bag") for n, t in sparse.items()]
    return Schema(
        label="y", task="binary", dense=list(dense), sparse=features, tables=tables, transform=""
    )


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
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_equal_plain_embeddings(optimizer, device):
    layout = schema({"s": 7, "t": 50}, {"a": "s", "b": "t", "c": "s", "bag": "t"})
    joint = JointTable(layout, 3, initial_rows(layout, 3, 0), torch.device(device), optimizer)
    s, t = (nn.Parameter(torch.tensor(rows)) for rows in initial_rows(layout, 3, 0))
    reference, random = REFERENCES[optimizer]([s, t]), np.random.default_rng(0)
    for _ in range(6):
        ids, offsets = (
            random.integers([7, 50, 7], size=(8, 3)),
            np.cumsum([0, 1, 3, 2, 1, 1, 4, 2, 1]),
        )
        bags = Bags(random.integers(50, size=15), offsets)
        target = torch.tensor(random.normal(size=(8, 4, 3)))
        vectors = joint.lookup(Batch(np.zeros(8), np.zeros((8, 0)), ids, (bags,)))
        (vectors.cpu() - target).square().sum().backward()
        joint.update(0.1)

        def rows(table, chosen):
            return nn.functional.embedding(torch.tensor(chosen), table, sparse=True)

        means = [rows(t, bag).mean(0) for bag in np.split(bags.ids, offsets[1:-1])]
        plain = [rows(s, ids[:, 0]), rows(t, ids[:, 1]), rows(s, ids[:, 2]), torch.stack(means)]
        s.grad = t.grad = None
        (torch.stack(plain, dim=1) - target).square().sum().backward()
        reference.step()
    np.testing.assert_allclose(joint.read_rows("s", 0, 7), s.detach(), atol=2e-5)
    np.testing.assert_allclose(joint.read_rows("t", 0, 50), t.detach(), atol=2e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_cpu_kernel_equals_the_torch_version(optimizer):
    results = []
    for module in (numba_update, torch_update):
        torch.manual_seed(0)
        weight, state = torch.randn(300, 5), torch.zeros(300, state_width(optimizer, 5))
        untouched = weight[200:].clone()
        for step in (1, 2, 3):
            ids, gradients = torch.randint(200, (500,)), torch.randn(500, 5)
            module.update_rows(weight, state, ids, gradients, optimizer, 0.05, step)
        assert torch.equal(weight[200:], untouched)
        results.append((weight, state))
    torch.testing.assert_close(*results)


def test_ids_never_pass_through_float32():
    layout = schema({"t": 2**24 + 2}, {"a": "t"})
    rows = np.zeros((2**24 + 2, 1), np.float32)
    rows[-2:, 0] = 1, 2
    joint = JointTable(layout, 1, [rows], torch.device("cpu"))
    ids = np.int32([[2**24], [2**24 + 1]])
    assert joint.lookup(Batch(np.zeros(2), np.zeros((2, 0)), ids)).flatten().tolist() == [1, 2]


def test_offsets_are_the_running_sums_of_rows():
    layout = schema({"a": 4, "b": 6, "c": 3}, {"a": "a", "b": "b", "c": "c"})
    assert layout.feature_offsets() == [0, 4, 10]


def test_the_dot_interaction_has_the_published_order():
    shape = Architecture(
        name="dlrm", embedding_dim=2, bottom_mlp=[2], interaction="dot", top_mlp=[]
    )
    model = DLRM(shape, schema({"a": 1, "b": 1}, {"a": "a", "b": "b"}, ["x"]))
    output = model.interact(torch.tensor([[1.0, 2]]), torch.tensor([[[3.0, 4], [5, 6]]]))
    assert output.tolist() == [[11, 17, 39, 1, 2]]
