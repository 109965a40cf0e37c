"""A vector of the tables' width for each of `data.vectors`, as a categorical column has."""

from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow import keyed

_WIDE, _FACTORS = 1.0, 5.0  # the precisions of the weights' priors


class ContentFields(nn.Module):
    """Two vectors of one length may come from one model, so their dot product is a wide term."""

    def __init__(self, lengths: list[int], width: int) -> None:
        super().__init__()
        self.lengths = lengths
        alike = combinations(range(len(lengths)), 2)
        self.pairs = [
            (first, second) for first, second in alike if lengths[first] == lengths[second]
        ]
        self.weight = nn.Parameter(torch.zeros(sum(lengths), width))
        self.of_pairs = (
            nn.Parameter(torch.zeros(len(self.pairs), len(lengths))) if self.pairs else None
        )

    @torch.no_grad()
    def draw(self, seed: int) -> None:
        factors, random = self.weight[:, :-1], keyed.generator(seed, "content fields")
        factors.copy_(torch.from_numpy(random.uniform(-0.1, 0.1, factors.shape)))

    def penalty(self) -> Tensor:
        squares = self.weight.square()
        return _FACTORS * squares[:, :-1].sum() + _WIDE * squares[:, -1].sum()

    def forward(self, components: Tensor) -> Tensor:
        """From [rows, sum of lengths] to [rows, vectors, width]."""
        vectors, weights = components.split(self.lengths, 1), self.weight.split(self.lengths)
        scaled = (weight * len(weight) ** -0.5 for weight in weights)
        fields = torch.stack([own @ weight for own, weight in zip(vectors, scaled, strict=True)], 1)
        if self.of_pairs is None:
            return fields
        dots = [(vectors[a] * vectors[b]).sum(1) * self.lengths[a] ** -0.5 for a, b in self.pairs]
        wide = (torch.stack(dots, 1) @ self.of_pairs).unsqueeze(2)
        return fields + functional.pad(wide, (fields.shape[2] - 1, 0))
