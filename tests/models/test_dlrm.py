"""DLRM's interactions, and its kernels against the same network under torch's autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ctrflow.models import Features
from ctrflow.models.kernels.fused_dlrm import FusedDlrm
from training_support import spec_of


def dlrm(columns=3, dense=2, task="binary", **model):
    names = [f"x{at}" for at in range(dense)]
    sparse = {str(at): "t" for at in range(columns)}
    spec = spec_of({"t": 2}, sparse, names, task, **{"architecture": "dlrm"} | model)
    torch.manual_seed(0)
    return spec.architecture.network_class(spec.architecture.settings, spec.signature)


@pytest.mark.parametrize(
    ("interaction", "expected"),
    [("dot", [11, 17, 39, 1, 2]), ("concat", [3, 4, 5, 6, 1, 2]), ("sum", [8, 10, 1, 2])],
)
def test_interactions_have_the_published_order(interaction, expected):
    shape = {"embedding_dim": 2, "bottom_mlp": [2], "interaction": interaction}
    model = dlrm(2, 1, **shape)
    output = model.interact(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 4, 5, 6]]))
    assert output.tolist() == [expected]


@pytest.mark.parametrize(
    ("rows", "columns", "width", "top"),
    [(1, 1, 1, []), (7, 26, 4, [8]), (5, 31, 3, [8]), (9, 70, 19, [4, 4]), (2501, 26, 128, [])],
)
def test_the_dot_kernel_equals_the_torch_version(rows, columns, width, top, monkeypatch):
    """Training takes the kernel, and scoring plain torch. The largest case runs on threads."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    network, results = dlrm(columns, 1, embedding_dim=width, bottom_mlp=[width], top_mlp=top), []
    inputs = [torch.randn(rows, size, requires_grad=True) for size in (1, columns * width)]
    for is_training in (True, False):
        logits = network.train(is_training)(Features(network.signature, *inputs))
        sources = [*inputs, *network.parameters()]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), sources)])
    for ours, plain in zip(*results, strict=True):
        torch.testing.assert_close(
            ours, plain, rtol=0, atol=1e-5 * float(plain.detach().abs().max())
        )


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(
    ("rows", "threads", "columns", "dense", "bottom", "top"),
    [
        (1, 2, 1, 1, [1], []),
        (7, 1, 26, 13, [8, 4], [16, 8]),
        (300, 2, 33, 3, [], [5]),
        (5001, 2, 4, 2, [19], [4, 4]),
    ],
)
def test_the_loss_and_gradients_are_autograds(rows, threads, columns, dense, bottom, top, task):
    width = [dense, *bottom][-1]
    network = dlrm(columns, dense, task, embedding_dim=width, bottom_mlp=bottom, top_mlp=top)
    settings, signature = network.eval().settings, network.signature  # scoring is plain torch
    values, vectors = torch.randn(rows, dense), torch.randn(rows, columns * width)
    targets, weights = torch.rand(rows), torch.rand(rows) if rows % 2 else None
    flat = torch.nn.utils.parameters_to_vector(network.parameters()).detach()
    inputs = (flat, values, vectors, targets, weights)
    widths = settings.bottom_widths(dense), settings.top_widths(signature)
    kernel = FusedDlrm(*widths, signature.tasks[0], threads)
    ours = kernel.run(*(None if own is None else own.numpy() for own in inputs))

    logits = network(Features(signature, values, vectors.requires_grad_()))[:, 0]
    measure = {"binary": functional.binary_cross_entropy_with_logits}.get(task, functional.mse_loss)
    loss = (measure(logits, targets, reduction="none") * (1 if weights is None else weights)).mean()
    by_vectors, *by_parameters = torch.autograd.grad(loss, [vectors, *network.parameters()])
    plain = (loss.detach(), torch.cat([own.flatten() for own in by_parameters]), by_vectors)
    for own, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(own, expected, rtol=0, atol=1e-5 * float(expected.abs().max()))


@pytest.mark.parametrize(
    ("change", "rows", "threads", "expected"),
    [
        ({}, 1024, 2, True),
        ({}, 8, 1, True),
        ({}, 128, 2, False),
        ({}, 65536, 32, False),
        ({"dense": 0}, 1024, 2, False),
        ({"columns": 0}, 1024, 2, False),
        ({"dropout": 0.1}, 1024, 2, False),
        ({"batch_norm": True}, 1024, 2, False),
        ({"batch_norm_inputs": True}, 1024, 2, False),
        ({"interaction": "concat"}, 1024, 2, False),
        ({"architecture": "dcnv2"}, 1024, 2, False),
    ],
)
def test_the_kernel_takes_only_what_it_computes_and_is_quick_at(change, rows, threads, expected):
    network = dlrm(**change)
    assert bool(network.fused_step(network.settings, network.signature, rows, threads)) is expected
