"""DLRM (Naumov et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow.models.layers import Bottom, PairwiseDots, hidden_layers, side_by_side
from ctrflow.models.spec import ArchitectureSpec


class DLRM(nn.Module):
    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.interaction, self.features = architecture.interaction, len(widths)
        self.bottom = Bottom(architecture, dense)
        interactions = widths[0] if self.interaction == "sum" else sum(widths)
        if self.interaction == "dot":
            self.dots = PairwiseDots(len(widths) + bool(dense))
            interactions = len(self.dots.pairs)
        top_widths = [interactions + self.bottom.width, *architecture.top_mlp]
        self.top = hidden_layers(architecture, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        if self.training and self.interaction == "dot" and _suits_kernel(bottom):
            return self._fused(bottom, vectors)
        logits: Tensor = self.output(self.top(self.interact(bottom, vectors)))
        return logits

    def interact(self, bottom: Tensor, vectors: Tensor) -> Tensor:
        if self.interaction == "dot":
            count = self.features + bool(self.bottom.width)
            vectors = self.dots(torch.unflatten(side_by_side(bottom, vectors), 1, (count, -1)))
        elif self.interaction == "sum":
            vectors = torch.unflatten(vectors, 1, (self.features, -1)).sum(1)
        return side_by_side(vectors, bottom)

    def _fused(self, bottom: Tensor, vectors: Tensor) -> Tensor:
        from ctrflow.models.fused_dots import interact

        first, *others = *self.top, self.output
        assert isinstance(first, nn.Linear)
        padded = interact(bottom, vectors)
        weight = functional.pad(first.weight, (0, padded.shape[1] - first.in_features))
        hidden = functional.linear(padded, weight, first.bias)
        for layer in others:
            hidden = layer(hidden)
        return hidden


def _suits_kernel(bottom: Tensor) -> bool:
    return bottom.is_cpu and bottom.dtype == torch.float32 and bottom.shape[1] > 0
