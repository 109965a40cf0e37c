"""The update in plain torch: what runs on a GPU, and what the CPU kernel is held to."""

import torch
from torch import Tensor

from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models.settings import Optimizer

Rate = float | Tensor  # a CUDA graph would keep a number's first value
Step = int | Tensor


def update_rows(
    rows: Tensor,
    state: Tensor,
    places: Tensor,
    gradients: Tensor,
    optimizer: Optimizer,
    rate: Rate,
    step: Step,
) -> None:
    """Sum the gradients of each of the distinct rows, then update it once."""
    sums = rows.new_zeros(rows.shape).index_add_(0, places, gradients)
    update(rows, state, sums, optimizer, rate, step)


def summed_repeats(ids: Tensor, gradients: Tensor) -> Tensor:
    """For each id, the sum over all its occurrences. No shape depends on the ids' values."""
    firsts = torch.searchsorted(ids.sort().values, ids)
    return torch.zeros_like(gradients).index_add_(0, firsts, gradients).index_select(0, firsts)


def update(
    rows: Tensor, state: Tensor, gradients: Tensor, optimizer: Optimizer, rate: Rate, step: Step
) -> None:
    """Change rows and their state in place."""
    if optimizer == "sgd":
        rows.sub_(gradients * rate)
    elif optimizer == "adam":
        first, second = state.chunk(2, dim=1)
        first.lerp_(gradients, 1 - BETA1)
        second.lerp_(gradients.square(), 1 - BETA2)
        deviation = (second / (1 - BETA2**step)).sqrt_().add_(EPSILON)
        rows.addcdiv_(first * (rate / (1 - BETA1**step)), deviation, value=-1)
    else:
        squares = gradients.square()
        state += squares if optimizer == "adagrad" else squares.mean(1, keepdim=True)
        rows.addcdiv_(gradients * rate, state.sqrt().add_(EPSILON), value=-1)
