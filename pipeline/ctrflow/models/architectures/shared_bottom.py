"""Shared bottom (Caruana, 1997): one MLP for all tasks, and a tower for each."""

from __future__ import annotations

from ctrflow.deferred import torch
from ctrflow.models.multi_task import TowerNetwork
from ctrflow.models.network import Features, Signature
from ctrflow.models.settings import Towers


class SharedBottom(TowerNetwork):
    name, settings_class = "shared_bottom", Towers

    def __init__(self, settings: Towers, signature: Signature) -> None:
        super().__init__(settings, signature)
        widths = [self.input_width, *settings.top_mlp]
        self.top = self.mlp(widths)
        self.add_towers(widths[-1])

    def deep(self, features: Features) -> dict[str, torch.Tensor]:
        return self.through_towers(self.top(self.inputs(features)))
