"""The base of the architectures that end in a tower for each task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ctrflow.deferred import nn, torch
from ctrflow.models.network import Features, Network, Signature, Start, TrainingStats, layers
from ctrflow.models.settings import Tables, Towers, TrainingDefaults

_PRECISION = 10.0  # of the prior on the tables' weights


class TowerNetwork(Network):
    """Each further task also has a wide weight in every row, which goes straight to its output.

    Without it, a task that joins a lineage would stay blind to the ids: their vectors have only
    the directions that the earlier tasks needed, and its tower learns to ignore those.
    """

    is_multi_task = True
    tables = Tables(columns_per_task=1)
    # A rare outcome needs the tables to move far before the label's best validation.
    defaults = TrainingDefaults(
        table_rates={"sgd": 2.0, "adagrad": 0.15, "rowwise_adagrad": 0.15, "adam": 0.01},
    )

    def __init__(self, settings: Towers, signature: Signature) -> None:
        super().__init__(settings, signature)
        self.bottom, self.keys = layers.Bottom(settings, len(signature.dense)), signature.task_keys
        self._wides = wides = len(signature.tasks) - 1
        self.shared = replace(  # what the layers get
            signature,
            looked_up={name: width - wides for name, width in signature.looked_up.items()},
            sequences={
                n: replace(v, width=v.width - wides) for n, v in signature.sequences.items()
            },
        )
        self.input_width = self.bottom.width + sum(self.shared.widths)

    def deep(self, features: Features) -> dict[str, torch.Tensor]:
        """Each task's output, from the features without their wide weights."""
        raise NotImplementedError

    def forward(self, features: Features) -> dict[str, torch.Tensor]:
        if not (self._wides and self.shared.widths):
            return self.deep(features)
        sizes = [size for width in self.shared.widths for size in (width, self._wides)]
        parts = features.vectors.split(sizes, dim=1)
        sequences = {
            name: replace(items, vectors=items.vectors[:, : -self._wides])
            for name, items in features.sequences.items()
        }
        outputs = self.deep(
            Features(self.shared, features.dense, torch.cat(parts[::2], 1), sequences)
        )
        wides = torch.stack(parts[1::2], 1).sum(1).split(1, dim=1)
        _, *others = self.keys
        return outputs | {
            task: outputs[task] + own for task, own in zip(others, wides, strict=True)
        }

    def add_towers(self, width: int) -> None:
        widths = [width, *self.settings.tower_mlp]
        self.towers = nn.ModuleDict({key: self.mlp(widths) for key in self.keys.values()})
        self.heads = nn.ModuleDict({key: nn.Linear(widths[-1], 1) for key in self.keys.values()})

    def mlp(self, widths: list[int]) -> nn.Module:
        return layers.hidden_layers(self.settings, widths)

    def inputs(self, features: Features, *more: torch.Tensor) -> torch.Tensor:
        return layers.side_by_side(self.bottom(features.dense), features.vectors, *more)

    def through_towers(
        self, hidden: torch.Tensor | Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """From what all tasks share, or from each one's own by its key."""
        return {
            task: self.heads[key](
                self.towers[key](hidden[key] if isinstance(hidden, Mapping) else hidden)
            )
            for task, key in self.keys.items()
        }

    def penalty(self, features: Features, stats: TrainingStats) -> torch.Tensor:
        """Each row of a table pays it once an epoch. Without it, a second epoch overfits."""
        squares = features.vectors.square().split(self.signature.widths, dim=1)
        sums = torch.stack([own.sum(1) for own in squares], 1) if squares else stats.counts
        return _PRECISION / 2 * (sums / stats.counts).sum(1)

    def initialise(self, start: Start) -> None:
        super().initialise(start)
        for task, key in self.keys.items():
            self.get_parameter(f"heads.{key}.bias").fill_(start.biases[task])
