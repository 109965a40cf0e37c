"""AutoInt (Song et al., 2019): self-attention over the features' vectors, beside an MLP."""

from __future__ import annotations

from pydantic import Field

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature, layers
from ctrflow.models.search_space import USUAL_SPACE, Range
from ctrflow.models.settings import Attention, Tables
from ctrflow.settings import Count


class AutoIntSettings(Attention):
    attention_layers: Count = Field(3, description="The number of AutoInt's attention layers.")

    def activations(self, dense: int, widths: list[int]) -> int:
        fields = dense + len(widths)
        layer = fields * (12 * self.attention_dim + 3 * self.attention_heads * fields)
        return super().activations(dense, widths) + self.attention_layers * layer


class AutoInt(Network):
    """With its MLP this is the paper's AutoInt+, and with `top_mlp: []` the plain one.

    It has no bottom MLP: each dense column scales a vector of its own.
    """

    name, settings_class, tables = "autoint", AutoIntSettings, Tables(one_width=True)
    search_space = USUAL_SPACE | {"attention_layers": Range(1, 4), "attention_heads": [1, 2, 4]}

    def __init__(self, settings: AutoIntSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        dense, widths = len(signature.dense), signature.widths
        fields, width = dense + len(widths), widths[0] if widths else settings.attention_dim
        self.dense_vectors = nn.Parameter(torch.randn(dense, width) / width) if dense else None
        # One product gives a layer's queries, keys, values and residuals.
        self.attention = nn.ModuleList(
            nn.Linear(settings.attention_dim if at else width, 4 * settings.attention_dim, False)
            for at in range(settings.attention_layers)
        )
        self.top = layers.hidden_layers(settings, [fields * width, *settings.top_mlp])
        self.output = nn.Linear(fields * settings.attention_dim + sum(settings.top_mlp[-1:]), 1)

    def forward(self, features: Features) -> torch.Tensor:
        parts = [features.stacked()] if self.signature.looked_up else []
        if self.dense_vectors is not None:
            parts.append(features.dense[:, :, None] * self.dense_vectors)
        attended = fields = layers.side_by_side(*parts)
        for projection in self.attention:
            attended = _attend(projection(attended), self.settings.attention_heads)
        deep = [self.top(fields.flatten(1))] if self.top else []
        logits: torch.Tensor = self.output(layers.side_by_side(attended.flatten(1), *deep))
        return logits


def _attend(projected: torch.Tensor, heads: int) -> torch.Tensor:
    """[rows, fields, 4 * width] to [rows, fields, width]. The paper does not scale the products."""
    by_head = torch.unflatten(projected, 2, (4, heads, -1)).permute(2, 0, 3, 1, 4)
    queries, keys, values, residuals = by_head.unbind()
    shares = (queries @ keys.transpose(2, 3)).softmax(3)
    return (shares @ values + residuals).relu().transpose(1, 2).flatten(2)
