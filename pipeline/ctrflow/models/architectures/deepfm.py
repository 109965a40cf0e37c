"""DeepFM (Guo et al., 2017): a factorisation machine and an MLP over the same vectors."""

from __future__ import annotations

from collections.abc import Iterator

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature, layers
from ctrflow.models.settings import BottomMlp, InputCounts, Tables


class DeepFmSettings(BottomMlp):
    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        if not counts.looked_up:
            yield f"{key}.architecture: deepfm needs a categorical column. Use dlrm."


class DeepFM(Network):
    """Each vector's last column is its first-order weight, so one lookup serves both parts."""

    name, settings_class = "deepfm", DeepFmSettings
    # All products of the rows go straight to the logit, so they start small.
    tables = Tables(one_width=True, extra_columns=1, largest_first_weight=0.02)

    def __init__(self, settings: DeepFmSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        dense, widths = len(signature.dense), signature.widths
        self.bottom = layers.Bottom(settings, dense)
        top_widths = [self.bottom.width + sum(widths) - len(widths), *settings.top_mlp]
        self.top = layers.hidden_layers(settings, top_widths)
        self.output = nn.Linear(top_widths[-1] + dense, 1)  # also the dense columns' first order

    def forward(self, features: Features) -> torch.Tensor:
        dense, vectors = features.dense, features.stacked()
        factors, first_order = vectors[:, :, :-1], vectors[:, :, -1]
        pairs = (factors.sum(1).square() - factors.square().sum(1)) / 2
        deep = self.top(layers.side_by_side(self.bottom(dense), factors.flatten(1)))
        logits: torch.Tensor = self.output(layers.side_by_side(deep, dense))
        return logits + first_order.sum(1, keepdim=True) + pairs.sum(1, keepdim=True)
