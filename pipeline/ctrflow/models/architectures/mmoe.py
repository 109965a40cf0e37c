"""MMoE (Ma et al., 2018): several expert MLPs, which each task mixes by a gate of its own."""

from __future__ import annotations

from ctrflow.deferred import nn, torch
from ctrflow.models.multi_task import TowerNetwork
from ctrflow.models.network import Features, Signature, layers
from ctrflow.models.search_space import USUAL_SPACE
from ctrflow.models.settings import Experts


class MMoE(TowerNetwork):
    name, settings_class = "mmoe", Experts
    search_space = USUAL_SPACE | {
        "experts": [2, 4, 8],
        "top_mlp": [[64, 32], [128, 64], [256, 128]],
    }

    def __init__(self, settings: Experts, signature: Signature) -> None:
        super().__init__(settings, signature)
        widths, count = [self.input_width, *settings.top_mlp], settings.experts
        self.experts = nn.ModuleDict({f"shared_{at}": self.mlp(widths) for at in range(count)})
        self.gates = nn.ModuleDict({key: nn.Linear(widths[0], count) for key in self.keys.values()})
        self.add_towers(widths[-1])

    def deep(self, features: Features) -> dict[str, torch.Tensor]:
        inputs = self.inputs(features)
        experts = torch.stack([expert(inputs) for expert in self.experts.values()], 1)
        gates = layers.all_at_once(self.gates.values(), inputs)
        mixed = torch.unflatten(gates, 1, (len(self.gates), -1)).softmax(2) @ experts
        return self.through_towers(dict(zip(self.gates, mixed.unbind(1), strict=True)))
