"""The loss of a long-tailed label, such as watch time."""

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_tweedie_deviance

from ctrflow.schema.tasks.skewed import Skewed

LABELS = torch.from_numpy(np.random.default_rng(0).gamma(0.3, 1 / 0.3, 1000))


def loss_and_gradient(output, labels):
    outputs = torch.full_like(labels, output, requires_grad=True)
    loss = Skewed("watch").loss(outputs, labels).mean()
    return loss.item(), torch.autograd.grad(loss, outputs)[0].sum().item()


@pytest.mark.parametrize("output", [-2.9, 0.0, 2.9])
def test_near_the_mean_it_is_half_of_tweedies_deviance(output):
    due = mean_tweedie_deviance(LABELS, np.full(len(LABELS), np.exp(output)), power=1.5) / 2
    assert loss_and_gradient(output, LABELS)[0] == pytest.approx(due)


@pytest.mark.parametrize("scale", [1e-4, 0.5, 300])
def test_it_is_least_at_the_expected_value(scale):
    best = np.log(scale * LABELS.mean().item())
    below, at, above = (loss_and_gradient(best + by, scale * LABELS) for by in (-0.1, 0, 0.1))
    assert below[0] > at[0] < above[0]
    assert at[1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("output", [-200.0, -20.0, 20.0, 200.0])
def test_an_overshoot_is_pulled_back_by_a_bounded_gradient(output):
    assert 1 < np.sign(output) * loss_and_gradient(output, LABELS)[1] < 10
