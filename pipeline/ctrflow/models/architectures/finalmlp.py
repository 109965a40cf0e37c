"""FinalMLP (Mao et al., 2023): two MLPs over differently gated inputs, fused bilinearly."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import Field

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature, layers
from ctrflow.models.search_space import USUAL_SPACE
from ctrflow.models.settings import BottomMlp, InputCounts
from ctrflow.settings import Count


class FinalMlpSettings(BottomMlp):
    second_mlp: list[Count] = Field(
        [128], min_length=1, description="The widths of FinalMLP's second stream."
    )
    heads: Count = Field(4, description="The heads of FinalMLP's bilinear fusion.")

    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        for name, widths in {"top_mlp": self.top_mlp, "second_mlp": self.second_mlp}.items():
            if not widths or widths[-1] % self.heads:
                yield f"{key}.{name} must end at a multiple of {key}.heads, {self.heads}."


class FinalMLP(Network):
    """The gates have no context features, so each is a learnt vector."""

    name, settings_class = "finalmlp", FinalMlpSettings
    search_space = USUAL_SPACE | {"heads": [1, 2, 4, 8]}

    def __init__(self, settings: FinalMlpSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        self.bottom = layers.Bottom(settings, len(signature.dense))
        width, heads = self.bottom.width + sum(signature.widths), settings.heads
        self.gates = nn.Parameter(torch.zeros(2, width))
        self.first = layers.hidden_layers(settings, [width, *settings.top_mlp])
        self.second = layers.hidden_layers(settings, [width, *settings.second_mlp])
        ends = settings.top_mlp[-1], settings.second_mlp[-1]
        self.fusion = nn.Parameter(torch.zeros(heads, ends[0] // heads, ends[1] // heads))
        self.output = nn.Linear(sum(ends), 1)

    def forward(self, features: Features) -> torch.Tensor:
        inputs = layers.side_by_side(self.bottom(features.dense), features.vectors)
        gates = 2 * self.gates.sigmoid()
        first, second = self.first(inputs * gates[0]), self.second(inputs * gates[1])
        by_head = torch.unflatten(first, 1, (len(self.fusion), -1)).transpose(0, 1)
        projected = torch.bmm(by_head, self.fusion).transpose(0, 1).flatten(1)
        bilinear: torch.Tensor = (projected * second).sum(1, keepdim=True)
        logits: torch.Tensor = self.output(layers.side_by_side(first, second))
        return logits + bilinear
