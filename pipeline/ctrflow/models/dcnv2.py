"""DCNv2 (Wang et al., 2021), stacked as in MLPerf: cross layers, then an MLP."""

from torch import Tensor, nn

from ctrflow.models.layers import Bottom, hidden_layers, side_by_side
from ctrflow.models.spec import ArchitectureSpec


class DCNv2(nn.Module):
    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.bottom = Bottom(architecture, dense)
        width = self.bottom.width + sum(widths)
        self.crosses = nn.ModuleList(
            _projection(width, architecture.cross_rank) for _ in range(architecture.cross_layers)
        )
        top_widths = [width, *architecture.top_mlp]
        self.top = hidden_layers(architecture, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        crossed = first = side_by_side(self.bottom(dense), vectors)
        for projection in self.crosses:
            crossed = first * projection(crossed) + crossed
        logits: Tensor = self.output(self.top(crossed))
        return logits


def _projection(width: int, rank: int | None) -> nn.Module:
    if rank is None:
        return nn.Linear(width, width)
    return nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
