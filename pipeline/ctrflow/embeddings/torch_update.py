"""The sparse update in plain torch: what runs on a GPU, and what the CPU kernel is held to."""

import torch
from torch import Tensor

from ctrflow.config.model import Optimizer
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON


def update_rows(
    weight: Tensor,
    state: Tensor,
    ids: Tensor,
    gradients: Tensor,
    optimizer: Optimizer,
    rate: float,
    step: int,
) -> None:
    """Sum each distinct id's gradients, then update its row once. Other rows are not touched."""
    rows, inverse = torch.unique(ids, return_inverse=True)
    width = weight.shape[1]
    change = gradients.new_zeros(len(rows), width).index_add_(0, inverse, gradients)
    if optimizer == "adam":
        first = state[rows, :width] * BETA1 + change * (1 - BETA1)
        second = state[rows, width:] * BETA2 + change.square() * (1 - BETA2)
        state[rows] = torch.cat([first, second], dim=1)
        change = first / (1 - BETA1**step) / ((second / (1 - BETA2**step)).sqrt() + EPSILON)
    elif optimizer != "sgd":
        squares = change.square()
        state[rows] += squares if optimizer == "adagrad" else squares.mean(1, keepdim=True)
        change = change / (state[rows].sqrt() + EPSILON)
    weight[rows] -= rate * change
