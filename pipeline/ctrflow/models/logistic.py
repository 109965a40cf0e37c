"""Logistic regression, or linear regression: one weight for each category and dense column."""

import torch
from torch import Tensor, nn

from ctrflow.models.spec import ArchitectureSpec


class Logistic(nn.Module):
    def __init__(self, architecture: ArchitectureSpec, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(dense)) if dense else None
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        logits: Tensor = self.bias
        if self.weight is not None:
            logits = logits + (dense * self.weight).sum(1)
        return logits + vectors.sum(1) if vectors.shape[1] else logits
