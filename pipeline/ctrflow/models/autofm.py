"""The default: a wide part, a factorisation machine and an MLP, with penalties of its own."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow.models.dense_fields import DenseFields
from ctrflow.models.layers import hidden_layers, side_by_side
from ctrflow.models.spec import ArchitectureSpec

# Precisions of the weights' priors. A logit adds up a term for each column and each pair, so the
# first two are multiplied by the number of columns.
_WIDE, _FACTORS = 1.0, 2.5
_RAMPS_WIDE, _RAMPS_FACTORS, _LAYERS = 10.0, 200.0, 10.0
_VANISHING = 1e-12


class Evidence(NamedTuple):
    """How much the training rows tell about the weights that a batch uses."""

    counts: Tensor  # [rows, looked-up columns]: in how many training rows each id is
    rows: int
    curvature: float  # of a row's loss in its logit, on average


class AutoFM(nn.Module):
    """Each vector's last column is its wide weight, so one lookup serves all three parts."""

    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.features, self.width = len(widths), widths[0] if widths else 16
        self.dense_fields = DenseFields(dense, self.width) if dense else None
        top_widths = [(len(widths) + dense) * (self.width - 1) + dense, *architecture.top_mlp]
        self.top = hidden_layers(architecture, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)
        # The logarithm of a factor on each column's wide precision. Scoring does not use them.
        self.strictness = nn.Parameter(torch.zeros(len(widths) + dense))

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        # Whole vectors are summed and multiplied, and the small results cut: slices are slow.
        parts = [torch.unflatten(vectors, 1, (self.features, -1))] if self.features else []
        parts += [self.dense_fields(dense)] if self.dense_fields else []
        fields = side_by_side(*parts)
        sums, squares = fields.sum(1), (fields * fields).sum(1)
        terms = torch.cat([(sums * sums - squares)[:, :-1] / 2, sums[:, -1:]], dim=1)
        logits: Tensor = self._deep(dense, fields) + terms.sum(1, keepdim=True)
        return logits

    def _deep(self, dense: Tensor, fields: Tensor) -> Tensor:
        """The MLP over the factors and the dense values. It has zeros for the wide weights."""
        first, *others = *self.top, self.output
        assert isinstance(first, nn.Linear)
        factors = len(self.strictness) * (self.width - 1)
        of_factors = torch.unflatten(first.weight[:, :factors], 1, (-1, self.width - 1))
        weight = functional.pad(of_factors, (0, 1)).flatten(1)
        hidden = functional.linear(fields.flatten(1), weight, first.bias)
        if self.dense_fields:
            hidden = torch.addmm(hidden, dense, first.weight[:, factors:].T)
        for layer in others:
            hidden = layer(hidden)
        return hidden

    def penalty(self, vectors: Tensor, evidence: Evidence) -> Tensor:
        """Each row's share of the penalties. Over an epoch, each weight pays its own once.

        A looked-up weight pays 1/count of it wherever it is used, so a step touches only the
        batch's rows. The logarithms are the Laplace approximation's price for a loose prior: with
        them, training sets `strictness` by the marginal likelihood, and noise columns shrink.
        """
        columns, counts = len(self.strictness), evidence.counts
        wide = _WIDE * columns * self.strictness.exp()
        of_ids, of_bins = wide[: self.features], wide[self.features :]
        squares = (vectors * vectors).reshape(len(vectors), self.features, self.width)
        of_factors = of_ids.new_full((self.features, self.width - 1), _FACTORS * columns)
        own = (squares * torch.cat([of_factors, of_ids[:, None]], dim=1)).sum(2)
        own = own + torch.log1p(evidence.curvature * counts / of_ids)

        layers = [layer for layer in (*self.top, self.output) if isinstance(layer, nn.Linear)]
        shared = self.strictness.square().sum()
        shared = shared + _LAYERS * sum(layer.weight.square().sum() for layer in layers)
        if fields := self.dense_fields:
            ramps, lines = fields.weight[:, :-1].square(), fields.weight[:, -1].square()
            in_bins = evidence.curvature * evidence.rows * fields.shares
            shared = (
                shared
                + (_RAMPS_FACTORS * ramps[..., :-1].sum() + _RAMPS_WIDE * ramps[..., -1].sum())
                + columns * (_FACTORS * lines[:, :-1].sum() + _WIDE * lines[:, -1].sum())
                + (of_bins[:, None] * fields.bins.square()).sum()
                + torch.log1p(in_bins / of_bins[:, None]).sum()
            )
        return ((own / counts).sum(1) + shared / evidence.rows) / 2

    @torch.no_grad()
    def zero_vanishing_weights(self) -> None:
        """The penalty shrinks a dead unit's weights to subnormal numbers, which slow a CPU."""
        for parameter in self.top.parameters():
            parameter.copy_(functional.hardshrink(parameter, _VANISHING))
        self.output.weight.copy_(functional.hardshrink(self.output.weight, _VANISHING))

    def quick_parameters(self) -> list[nn.Parameter]:
        """Those that have as far to go as a table's rows."""
        return [self.strictness, *([self.dense_fields.bins] if self.dense_fields else [])]
