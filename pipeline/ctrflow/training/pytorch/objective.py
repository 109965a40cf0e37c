"""What a step minimises: each task's loss, and the network's penalty if it has one."""

import torch
from torch import Tensor, nn

from ctrflow.dataset.encoded import Split
from ctrflow.embeddings.device import Device
from ctrflow.models.network import Features, Network, TrainingStats
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.training.frequencies import Frequencies
from ctrflow.transform.texts import Array


class Objective(nn.Module):
    """A module, so that DistributedDataParallel sees every use of a parameter."""

    def __init__(
        self,
        network: Network,
        spec: ModelSpec,
        device: Device,
        training: Split,
        label_mean: float,
        *,
        in_bfloat16: bool,
    ) -> None:
        super().__init__()
        self.network, self._put, self._in_bfloat16 = network, device.put, in_bfloat16
        self._autocasts_on = "cuda" if device.where.type == "cuda" else "cpu"
        self._frequencies = Frequencies(spec, training) if network.has_penalty else None
        self._rows, self._curvature = spec.lineage.rows, spec.tasks[0].curvature(label_mean)

    def forward(self, batch: Batch, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the loss with the penalty."""
        features = Features(self.network.signature, self._put(batch.dense), vectors)
        tasks = features.signature.tasks
        with torch.autocast(self._autocasts_on, torch.bfloat16, self._in_bfloat16):
            outputs = [(tasks[0], own.reshape(-1)) for own in self.network.members(features)]
            if not outputs:
                named = self.network.outputs(features)
                outputs = [(task, named[task.name]) for task in tasks]
        losses = []
        for task, values in outputs:
            targets, weights = task.supervision(batch)
            losses.append(self._mean(task.loss(values.float(), self._put(targets)), weights))
        loss = sum(losses[1:], losses[0])
        shown = loss if len(losses) == len(tasks) else loss / len(losses)
        if not self._frequencies:
            return shown, loss
        stats = TrainingStats(self._put(self._frequencies.of(batch)), self._rows, self._curvature)
        penalty = self.network.penalty(features, stats).reshape(-1)
        return shown, loss + self._mean(penalty, batch.weights)

    def _mean(self, by_row: Tensor, weights: Array | None) -> Tensor:
        return (by_row if weights is None else by_row * self._put(weights)).mean()
