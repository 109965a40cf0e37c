"""What the default model has for each task beside the label."""

import torch
from torch import Tensor, nn

_PRECISION = 10.0  # of the weights' prior


class TermWeights(nn.Module):
    """How much each factor's products count for a task.

    Their mean square is held to 1, or they would grow to let the factors escape their penalty.
    """

    def __init__(self, factors: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(factors))

    def forward(self, terms: Tensor) -> Tensor:
        weight = self.weight * self.weight.square().mean().clamp(min=1).rsqrt()
        return (terms * weight).sum(1, keepdim=True)


class TaskHead(nn.Module):
    """A linear model over what the tasks share. The task's own wide weights are in the tables."""

    def __init__(self, factors: int, inputs: int, features: int, tower_inputs: int) -> None:
        super().__init__()
        self.terms, self.weight = TermWeights(factors), nn.Parameter(torch.zeros(inputs, 1))
        self.bias = nn.Parameter(torch.zeros(1))
        self.strictness = nn.Parameter(torch.zeros(features))
        self.of_tower = nn.Parameter(torch.zeros(tower_inputs, 1)) if tower_inputs else None

    @property
    def weights(self) -> list[nn.Parameter]:
        return [own for own in (self.weight, self.of_tower) if own is not None]

    def penalty(self) -> Tensor:
        squares = (own.square().sum() for own in self.weights)
        return _PRECISION * sum(squares) + self.strictness.square().sum()

    def on_tower(self, inputs: Tensor) -> Tensor:
        """The task's output in the model's second member, which it has with counters."""
        assert self.of_tower is not None
        return torch.addmm(self.bias, inputs, self.of_tower)

    def forward(self, terms: Tensor, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.terms(terms) + torch.addmm(self.bias, inputs, self.weight)
        return outputs
