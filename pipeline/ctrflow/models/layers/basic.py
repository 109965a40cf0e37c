"""MLPs, and the plain version of the dot interaction."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow.models.settings import BottomMlp, TopMlp


def mlp(widths: list[int], *, batch_norm: bool = False, dropout: float = 0.0) -> nn.Sequential:
    """Linear layers from the first width to the last, with a ReLU after each."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        layers += [BatchNorm(outputs)] if batch_norm else []
        layers += [nn.Dropout(dropout)] if dropout else []
    return nn.Sequential(*layers)


def hidden_layers(settings: TopMlp, widths: list[int]) -> nn.Sequential:
    return mlp(widths, batch_norm=settings.batch_norm, dropout=settings.dropout)


def entries(table: Tensor, places: Tensor) -> Tensor:
    """`table[places]` for a flat table, in the form that ONNX Runtime runs fastest."""
    return table.gather(0, places.flatten()).view_as(places)


class Bottom(nn.Sequential):
    """From the dense columns to one vector of `width`."""

    def __init__(self, settings: BottomMlp, dense: int) -> None:
        widths = settings.bottom_widths(dense)
        normalising = [BatchNorm(dense)] if settings.batch_norm_inputs and dense else []
        super().__init__(*normalising, *mlp(widths))
        self.width = widths[-1]


class BatchNorm(nn.BatchNorm1d):
    """A last batch may have one row, and so no variance. That uses the running statistics."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) > 1:
            return super().forward(input)
        statistics = (self.running_mean, self.running_var)
        return functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)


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


def all_at_once(linears: Iterable[nn.Module], inputs: Tensor) -> Tensor:
    """The outputs of narrow layers, side by side. Apart, each would make the inputs a gradient."""
    weights, biases = zip(*(layer.parameters() for layer in linears), strict=True)
    return functional.linear(inputs, torch.cat(weights), torch.cat(biases))


def side_by_side(*parts: Tensor) -> Tensor:
    """Leaves out parts without columns, which ONNX Runtime handles badly."""
    present = [part for part in parts if part.shape[1]]
    return present[0] if len(present) == 1 else torch.cat(present, dim=1)
