"""PLE (Tang et al., 2020): levels of shared experts and of each task's own, mixed by gates."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise

from pydantic import Field

from ctrflow.deferred import nn, torch
from ctrflow.models.multi_task import TowerNetwork
from ctrflow.models.network import Features, Signature, layers
from ctrflow.models.search_space import USUAL_SPACE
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
    search_space = USUAL_SPACE | {
        "experts": [2, 4, 8],
        "top_mlp": [[64, 32], [128, 64], [256, 128]],
    }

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
                self.experts[f"{group}-{level}"] = self.mlp([inputs, count * outputs])
            for key, groups in self.choices[level].items():
                for group in groups:  # a part for each, so that a new task changes no shape
                    self.gates[f"{key}-{level}-{group}"] = nn.Linear(inputs, self.counts[group])
        self.add_towers(widths[-1])

    def deep(self, features: Features) -> dict[str, torch.Tensor]:
        hidden = dict.fromkeys(self.counts, self.inputs(features))
        for level in range(len(self.choices)):
            hidden = self._level(level, hidden)
        return self.through_towers(hidden)

    def _level(self, level: int, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """All gates mix the shared experts, so one product does that for all."""
        experts = {
            group: torch.unflatten(self.experts[f"{group}-{level}"](inputs[group]), 1, (count, -1))
            for group, count in self.counts.items()
        }
        choices, shared = self.choices[level], self.counts[_SHARED]
        shares = [own.softmax(1) for own in self._gates(level, inputs)]
        mixed = torch.stack([own[:, :shared] for own in shares], 1) @ experts.pop(_SHARED)
        outputs = dict(zip(choices, mixed.unbind(1), strict=True))
        singles = {group: own.unbind(1) for group, own in experts.items()}
        for (key, (_, *groups)), own in zip(choices.items(), shares, strict=True):
            others = (expert for group in groups for expert in singles[group])
            for share, expert in zip(own[:, shared:].split(1, dim=1), others, strict=True):
                outputs[key] = torch.addcmul(outputs[key], share, expert)
        return outputs

    def _gates(self, level: int, inputs: dict[str, torch.Tensor]) -> Sequence[torch.Tensor]:
        choices = self.choices[level]
        parts = {k: [self.gates[f"{k}-{level}-{own}"] for own in choices[k]] for k in choices}
        if level:
            return [layers.all_at_once(own, inputs[key]) for key, own in parts.items()]
        sizes = [sum(self.counts[own] for own in groups) for groups in choices.values()]
        logits = layers.all_at_once(chain(*parts.values()), inputs[_SHARED])
        return list(logits.split(sizes, dim=1))
