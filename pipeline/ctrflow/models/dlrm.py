"""DLRM (Naumov et al., 2019)."""

import torch
from torch import Tensor, nn

from ctrflow.config.schema import Schema
from ctrflow.models.layers import PairwiseDots, mlp
from ctrflow.models.spec import Architecture


class DLRM(nn.Module):
    """From dense values [rows, columns] and looked-up vectors [rows, features, width] to logits."""

    def __init__(self, architecture: Architecture, schema: Schema) -> None:
        super().__init__()
        bottom_widths = [len(schema.dense), *architecture.bottom_mlp]
        self.has_dense = bool(schema.dense)
        self.bottom = mlp(bottom_widths)
        self.dots = None
        interactions = len(schema.sparse) * architecture.embedding_dim
        if architecture.interaction == "dot":
            self.dots = PairwiseDots(len(schema.sparse) + self.has_dense)
            interactions = len(self.dots.pairs)
        top_widths = [interactions + bottom_widths[-1], *architecture.top_mlp]
        self.top = mlp(top_widths)
        self.output = nn.Linear(top_widths[-1], 1)

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        logits: Tensor = self.output(self.top(self.interact(self.bottom(dense), vectors)))
        return logits.squeeze(1)

    def interact(self, bottom: Tensor, vectors: Tensor) -> Tensor:
        if self.dots is None:
            features = vectors.flatten(1)
        elif self.has_dense:
            features = self.dots(torch.cat([bottom.unsqueeze(1), vectors], dim=1))
        else:
            features = self.dots(vectors)
        return torch.cat([features, bottom], dim=1) if self.has_dense else features
