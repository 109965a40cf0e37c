"""Layers that architectures share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(widths: list[int]) -> nn.Sequential:
    """Linear layers from the first width to the last, with a ReLU after each."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PairwiseDots(nn.Module):
    """[rows, n, width] to the dot product of each pair: the lower triangle, row by row."""

    pairs: Tensor

    def __init__(self, vectors: int) -> None:
        super().__init__()
        rows, columns = torch.tril_indices(vectors, vectors, offset=-1)
        self.register_buffer("pairs", rows * vectors + columns, persistent=False)

    def forward(self, vectors: Tensor) -> Tensor:
        products = torch.bmm(vectors, vectors.transpose(1, 2))
        return products.flatten(1).index_select(1, self.pairs)
