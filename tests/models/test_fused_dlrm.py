"""The kernel of a plain DLRM's layers against the same network under torch's autograd."""

import numpy as np
import pytest
import torch
from ctrflow.models.dlrm import DLRM
from torch.nn import functional

from ctrflow.models.kernels.fused_dlrm import FusedDlrm
from training_support import spec_of


def dlrm(columns=3, dense=2, task="binary", **model):
    names = [f"x{at}" for at in range(dense)]
    sparse = {str(at): "t" for at in range(columns)}
    return spec_of({"t": 2}, sparse, names, task, **{"architecture": "dlrm"} | model)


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
    spec = dlrm(columns, dense, task, embedding_dim=width, bottom_mlp=bottom, top_mlp=top)
    torch.manual_seed(0)
    network = DLRM(spec.architecture, dense, spec.vector_widths).eval()  # in plain torch
    values, vectors = torch.randn(rows, dense), torch.randn(rows, columns * width)
    targets, weights = torch.rand(rows), torch.rand(rows) if rows % 2 else None
    flat = torch.nn.utils.parameters_to_vector(network.parameters()).detach()
    inputs = (flat, values, vectors, targets, weights)
    ours = FusedDlrm(spec, threads).run(*(None if own is None else own.numpy() for own in inputs))

    logits = network(values, vectors.requires_grad_())[:, 0]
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
    assert FusedDlrm.suit(dlrm(**change), rows, threads) is expected
