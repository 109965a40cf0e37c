"""DCNv2 (Wang et al., 2021), stacked as in MLPerf: cross layers, then an MLP."""

from __future__ import annotations

from pydantic import Field

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature, layers
from ctrflow.models.search_space import USUAL_SPACE, Range
from ctrflow.models.settings import BottomMlp
from ctrflow.settings import Count


class DcnV2Settings(BottomMlp):
    cross_layers: Count = Field(3, description="The number of DCNv2's cross layers.")
    cross_rank: Count | None = Field(
        None, description="The rank of the cross layers' matrices. By default they have full rank."
    )

    def activations(self, dense: int, widths: list[int]) -> int:
        return super().activations(dense, widths) + 4 * self.cross_layers * sum(widths)


class DCNv2(Network):
    name, settings_class = "dcnv2", DcnV2Settings
    search_space = USUAL_SPACE | {"cross_layers": Range(1, 4)}

    def __init__(self, settings: DcnV2Settings, signature: Signature) -> None:
        super().__init__(settings, signature)
        self.bottom = layers.Bottom(settings, len(signature.dense))
        width = self.bottom.width + sum(signature.widths)
        self.crosses = nn.ModuleList(
            _projection(width, settings.cross_rank) for _ in range(settings.cross_layers)
        )
        top_widths = [width, *settings.top_mlp]
        self.top = layers.hidden_layers(settings, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)

    def forward(self, features: Features) -> torch.Tensor:
        crossed = first = layers.side_by_side(self.bottom(features.dense), features.vectors)
        for projection in self.crosses:
            crossed = first * projection(crossed) + crossed
        logits: torch.Tensor = self.output(self.top(crossed))
        return logits


def _projection(width: int, rank: int | None) -> nn.Module:
    if rank is None:
        return nn.Linear(width, width)
    return nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
