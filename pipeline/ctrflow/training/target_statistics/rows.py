"""Rows in memory, as the statistics are fitted on them or judged by them."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

_SHARES = np.arange(11) / 10
# A blend must beat chance, in log-likelihood, and cut the loss by this share.
_LEAST_GAIN, _LEAST_SHARE = 2.0, 0.0005


@dataclass(frozen=True)
class Rows:
    dense: Array
    ids: Array  # as the model is shown them, which is after id dropout
    true_ids: Array  # as they are counted
    targets: Array
    weights: Array  # with a mean of 1
    summed: Array  # [rows, n]: the targets, and for a further task the label's, which may tell more

    @classmethod
    def of(
        cls, task: TaskSpec, label: TaskSpec, batch: Batch, shown: Batch | None = None
    ) -> "Rows":
        targets, weights = task.supervision(batch)
        weights = np.ones(len(batch)) if weights is None else weights / (weights.mean() or 1)
        parts = batch.scalars, (batch if shown is None else shown).ids, batch.ids
        of_label = [] if task.name == label.name else [label.supervision(batch)[0]]
        summed = np.column_stack([targets, *of_label])
        return cls(*parts, *(own.astype(np.float32) for own in (targets, weights, summed)))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(*(getattr(self, own.name)[rows] for own in fields(self)))

    def loss(self, task: TaskSpec, outputs: Tensor) -> Tensor:
        """The sum over the rows."""
        losses = task.loss(outputs, torch.from_numpy(self.targets))
        return (losses * torch.from_numpy(self.weights)).sum(dtype=torch.float64)

    def derivatives(self, task: TaskSpec, outputs: Tensor) -> tuple[Tensor, Tensor]:
        first, second = task.derivatives(outputs, torch.from_numpy(self.targets))
        return first * torch.from_numpy(self.weights), second * torch.from_numpy(self.weights)

    def dispersion(self, task: TaskSpec, outputs: Tensor) -> float:
        """The loss that counts as one unit of log-likelihood: about 1 for unweighted clicks."""
        first, second = self.derivatives(task, outputs)
        return max(float(first.square().sum() / second.sum().clamp(min=1e-30)), 1e-9)

    def best_share(self, task: TaskSpec, network: Tensor, other: Tensor) -> float:
        """Of `other`, in a blend of the two outputs. It is 0 unless the gain is clear."""
        losses = [float(self.loss(task, torch.lerp(network, other, own))) for own in _SHARES]
        needed = max(_LEAST_GAIN * self.dispersion(task, network), _LEAST_SHARE * abs(losses[0]))
        return float(_SHARES[np.argmin(losses)]) if losses[0] - min(losses) > needed else 0.0
