"""The default model's CPU kernel against the same network under torch's autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ctrflow.models import Features, Signature, TrainingStats
from ctrflow.models.architectures.autofm import AutoFM, AutoFmSettings
from ctrflow.schema.tasks.binary import Binary
from ctrflow.schema.tasks.regression import Regression
from ctrflow.transform.kinds.counter import measure_names


def network_of(ids=3, numbers=2, counters=0, width=16, tasks=None, **settings):
    keys = [f"k{at}" for at in range(counters)]
    dense = [f"x{at}" for at in range(numbers)] + [m for k in keys for m in measure_names([k])]
    looked_up = {f"id{at}": width for at in range(ids)}
    counted = tuple(f"past.{key}" for key in keys)
    signature = Signature(dense, looked_up, tasks or [Binary("y")], counted)
    torch.manual_seed(0)
    network = AutoFM(AutoFmSettings(**settings), signature)
    sample = torch.randn(2000, len(dense)).round(decimals=2).numpy()
    if numbers:
        network.dense_fields.fit(sample[:, :numbers], 0)
    if counters:
        network.counter_fields.fit(sample[:50, numbers:], 0)
        network.tower.is_used.bernoulli_(0.5)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.normal_(0, 0.1)
    return network


@pytest.mark.parametrize("task", [Binary("y"), Regression("y")], ids=["binary", "regression"])
@pytest.mark.parametrize(
    ("rows", "threads", "shape"),
    [
        (1, 1, {"ids": 1, "numbers": 0, "width": 2, "top_mlp": []}),
        (7, 1, {"ids": 0, "numbers": 1, "top_mlp": [5]}),
        (300, 2, {"ids": 26, "numbers": 13}),
        (301, 1, {"ids": 0, "numbers": 0, "counters": 1, "top_mlp": [4]}),
        (5001, 2, {"ids": 4, "numbers": 3, "counters": 2, "width": 9, "top_mlp": [8, 4, 3]}),
    ],
)
def test_the_loss_gradients_and_scores_are_autograds(rows, threads, shape, task):
    network = network_of(tasks=[task], **shape)
    signature, parameters = network.signature, list(network.parameters())
    dense = torch.randn(rows, len(signature.dense)).round(decimals=2)
    vectors = 0.2 * torch.randn(rows, sum(signature.widths))
    targets, weights = torch.rand(rows), torch.rand(rows) if rows % 2 else None
    stats = TrainingStats(torch.randint(1, 500, (rows, len(signature.widths))).float(), 900, 0.2)
    flat = torch.nn.utils.parameters_to_vector(parameters).detach()
    inputs = (
        own if own is None else own.numpy() for own in (flat, dense, vectors, targets, weights)
    )
    kernel = network.fused_objective(rows, threads)
    ours = kernel.run(*inputs, stats)

    features = Features(signature, dense, vectors.requires_grad_())
    members = [own["y"] for own in network.members(features)]
    measure = functional.binary_cross_entropy_with_logits if task.is_binary else functional.mse_loss
    factors = 1 if weights is None else weights
    losses = [(measure(own[:, 0], targets, reduction="none") * factors).mean() for own in members]
    whole = sum(losses) + (network.penalty(features, stats) * factors).mean()
    slopes = torch.autograd.grad(whole, [*parameters, vectors], materialize_grads=True)
    assert ours[0] == pytest.approx(np.mean([own.item() for own in losses]), rel=1e-5)
    found = [*torch.from_numpy(ours[1]).split([own.numel() for own in parameters]), ours[2]]
    found += kernel.outputs(dense.numpy(), vectors.detach().numpy())
    for own, plain in zip(found, [*slopes, *members], strict=True):
        expected = plain.detach().numpy().ravel()
        largest = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(own.ravel(), expected, rtol=0, atol=2e-5 * largest)


@pytest.mark.parametrize(
    ("change", "rows", "threads", "expected"),
    [
        ({}, 1024, 2, True),
        ({"counters": 2}, 8, 1, True),
        ({}, 128, 2, False),
        ({}, 65536, 32, False),
        ({"dropout": 0.1}, 1024, 2, False),
        ({"batch_norm": True}, 1024, 2, False),
        ({"tasks": [Binary("y"), Binary("z")]}, 1024, 2, False),
    ],
)
def test_the_kernel_takes_only_what_it_computes_and_is_quick_at(change, rows, threads, expected):
    assert bool(network_of(**change).fused_objective(rows, threads)) is expected
