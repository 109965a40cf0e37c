"""DeepFM (Guo et al., 2017): a factorisation machine and an MLP over the same vectors."""

import torch
from torch import Tensor, nn

from ctrflow.models.layers import Bottom, hidden_layers, side_by_side
from ctrflow.models.spec import ArchitectureSpec


class DeepFM(nn.Module):
    """Each vector's last column is its first-order weight, so one lookup serves both parts."""

    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.features = len(widths)
        self.bottom = Bottom(architecture, dense)
        top_widths = [self.bottom.width + sum(widths) - len(widths), *architecture.top_mlp]
        self.top = hidden_layers(architecture, top_widths)
        self.output = nn.Linear(top_widths[-1] + dense, 1)  # also the dense columns' first order

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        vectors = torch.unflatten(vectors, 1, (self.features, -1))
        factors, first_order = vectors[:, :, :-1], vectors[:, :, -1]
        pairs = (factors.sum(1).square() - factors.square().sum(1)) / 2
        deep = self.top(side_by_side(self.bottom(dense), factors.flatten(1)))
        logits: Tensor = self.output(side_by_side(deep, dense))
        return logits + first_order.sum(1, keepdim=True) + pairs.sum(1, keepdim=True)
