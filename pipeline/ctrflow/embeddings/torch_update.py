"""The update in plain torch: what runs on a GPU, and what the CPU kernel is held to."""

from torch import Tensor

from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models.settings import Optimizer


def update_rows(
    rows: Tensor,
    state: Tensor,
    places: Tensor,
    gradients: Tensor,
    optimizer: Optimizer,
    rate: float,
    step: int,
) -> None:
    """Sum the gradients of each of the distinct rows, then update it once."""
    sums = rows.new_zeros(rows.shape).index_add_(0, places, gradients)
    update(rows, state, sums, optimizer, rate, step)


def update(
    rows: Tensor, state: Tensor, gradients: Tensor, optimizer: Optimizer, rate: float, step: int
) -> None:
    """Change distinct rows and their state in place."""
    if optimizer == "sgd":
        rows.add_(gradients, alpha=-rate)
    elif optimizer == "adam":
        first, second = state.chunk(2, dim=1)
        first.lerp_(gradients, 1 - BETA1)
        second.lerp_(gradients.square(), 1 - BETA2)
        deviation = (second / (1 - BETA2**step)).sqrt_().add_(EPSILON)
        rows.addcdiv_(first, deviation, value=-rate / (1 - BETA1**step))
    else:
        squares = gradients.square()
        state += squares if optimizer == "adagrad" else squares.mean(1, keepdim=True)
        rows.addcdiv_(gradients, state.sqrt().add_(EPSILON), value=-rate)
