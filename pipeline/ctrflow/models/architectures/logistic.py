"""Logistic regression, or linear regression: one weight for each category and dense column."""

from __future__ import annotations

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature
from ctrflow.models.settings import HIGH_RATES, Settings, Tables, TrainingDefaults


class Logistic(Network):
    """It has no penalty, so with many columns and few clicks it needs a lower `learning_rate`."""

    name, output_bias = "logistic", "bias"
    tables = Tables(width=1, largest_first_weight=0.0)
    defaults = TrainingDefaults(HIGH_RATES)

    def __init__(self, settings: Settings, signature: Signature) -> None:
        super().__init__(settings, signature)
        self.weight = nn.Parameter(torch.zeros(len(signature.dense))) if signature.dense else None
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, features: Features) -> torch.Tensor:
        logits: torch.Tensor = self.bias
        if self.weight is not None:
            logits = logits + (features.dense * self.weight).sum(1)
        return logits + features.vectors.sum(1) if self.signature.looked_up else logits
