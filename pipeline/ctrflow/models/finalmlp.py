"""FinalMLP (Mao et al., 2023): two MLPs over differently gated inputs, fused bilinearly."""

import torch
from torch import Tensor, nn

from ctrflow.models.layers import Bottom, hidden_layers, side_by_side
from ctrflow.models.spec import ArchitectureSpec


class FinalMLP(nn.Module):
    """The gates have no context features, so each is a learnt vector."""

    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.bottom = Bottom(architecture, dense)
        width, heads = self.bottom.width + sum(widths), architecture.heads
        self.gates = nn.Parameter(torch.zeros(2, width))
        self.first = hidden_layers(architecture, [width, *architecture.top_mlp])
        self.second = hidden_layers(architecture, [width, *architecture.second_mlp])
        ends = architecture.top_mlp[-1], architecture.second_mlp[-1]
        self.fusion = nn.Parameter(torch.zeros(heads, ends[0] // heads, ends[1] // heads))
        self.output = nn.Linear(sum(ends), 1)

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        inputs, gates = side_by_side(self.bottom(dense), vectors), 2 * self.gates.sigmoid()
        first, second = self.first(inputs * gates[0]), self.second(inputs * gates[1])
        by_head = torch.unflatten(first, 1, (len(self.fusion), -1)).transpose(0, 1)
        projected = torch.bmm(by_head, self.fusion).transpose(0, 1).flatten(1)
        bilinear: Tensor = (projected * second).sum(1, keepdim=True)
        logits: Tensor = self.output(side_by_side(first, second))
        return logits + bilinear
