"""PLE (Tang et al., 2020): levels of shared experts and of each task's own, mixed by gates."""

from __future__ import annotations

from itertools import pairwise

from pydantic import Field

from ctrflow.deferred import nn, torch
from ctrflow.models.multi_task import TowerNetwork
from ctrflow.models.network import Features, Signature, layers
from ctrflow.models.settings import Experts
from ctrflow.settings import Count

_SHARED = "shared"


class PleSettings(Experts):
    task_experts: Count = Field(1, description="PLE's experts that each task has to itself.")

    @property
    def hidden_units(self) -> int:
        return super().hidden_units + 8 * self.task_experts * sum(self.top_mlp)


class PLE(TowerNetwork):
    """Each width of `top_mlp` is a level, whose experts have one layer."""

    name, settings_class = "ple", PleSettings

    def __init__(self, settings: PleSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        tasks, widths = [*self.keys.values()], [self.input_width, *settings.top_mlp]
        self.counts = {_SHARED: settings.experts} | dict.fromkeys(tasks, settings.task_experts)
        self.experts, self.gates = nn.ModuleDict(), nn.ModuleDict()
        # The groups of experts that each gate mixes. The last level needs no shared output.
        self.choices = [
            {key: [_SHARED, key] for key in tasks}
            | ({_SHARED: [*self.counts]} if level < len(settings.top_mlp) - 1 else {})
            for level in range(len(settings.top_mlp))
        ]
        for level, (inputs, outputs) in enumerate(pairwise(widths)):
            for group, count in self.counts.items():
                for at in range(count):
                    self.experts[f"{group}-{level}-{at}"] = self.mlp([inputs, outputs])
            for key, groups in self.choices[level].items():
                for group in groups:  # a part for each, so that a new task changes no shape
                    self.gates[f"{key}-{level}-{group}"] = nn.Linear(inputs, self.counts[group])
        self.add_towers(widths[-1])

    def forward(self, features: Features) -> dict[str, torch.Tensor]:
        hidden = dict.fromkeys(self.counts, self.inputs(features))
        for level in range(len(self.choices)):
            hidden = self._level(level, hidden)
        return self.through_towers(hidden)

    def _level(self, level: int, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        experts = {
            group: [self.experts[f"{group}-{level}-{at}"](inputs[group]) for at in range(count)]
            for group, count in self.counts.items()
        }
        return {
            key: layers.mixture(
                torch.cat([self.gates[f"{key}-{level}-{own}"](inputs[key]) for own in groups], 1),
                [expert for group in groups for expert in experts[group]],
            )
            for key, groups in self.choices[level].items()
        }
