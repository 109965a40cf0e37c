"""What a step minimises: each task's loss, and the network's penalty if it has one."""

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.dataset.encoded import Split
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.features import feature_inputs, features_from
from ctrflow.embeddings.interface import LookedUp
from ctrflow.embeddings.packed import Inputs
from ctrflow.models import position_bias
from ctrflow.models.network import Features, Network, TrainingStats
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import TaskSpec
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
        self.network, self._device, self._in_bfloat16 = network, device, in_bfloat16
        self._autocasts_on = "cuda" if device.where.type == "cuda" else "cpu"
        self._frequencies = Frequencies(spec, training) if network.has_penalty else None
        main, *others = spec.tasks
        self._rows, self._curvature = spec.lineage.rows, main.curvature(label_mean)
        self._task_curvatures = {
            task.name: task.weight * fit.share * task.curvature(fit.mean)
            for task, fit in ((task, spec.fits[task.name]) for task in others)
        }

    def inputs(self, batch: Batch) -> dict[str, Array]:
        """The host's share of the work. Any thread may do it, and ahead."""
        signature = self.network.signature
        inputs = {"slots": batch.positions, **feature_inputs(signature, batch)}
        for task in signature.tasks:
            targets, weights = task.supervision(batch)
            if weights is None and task is not signature.tasks[0] and self._device.has_graphs:
                weights = np.ones_like(targets)  # other batches lack labels, and shapes must agree
            inputs |= {f"targets/{task.name}": targets, f"weights/{task.name}": weights}
        if self._frequencies:
            inputs |= {"counts": self._frequencies.of(batch), "weights": batch.weights}
        return {name: own for name, own in inputs.items() if own is not None}

    def forward(self, given: Batch | Inputs, looked_up: LookedUp) -> tuple[Tensor, Tensor]:
        """The main task's loss, and all that is minimised."""
        inputs = self._device.put_all(self.inputs(given)) if isinstance(given, Batch) else given
        features = features_from(self.network.signature, inputs, looked_up)
        with torch.autocast(self._autocasts_on, torch.bfloat16, self._in_bfloat16):
            outputs = self._outputs(features)
        effects, losses, shown = position_bias.effects_of(self.network), [], []
        for task in features.signature.tasks:
            targets, weights = inputs[f"targets/{task.name}"], inputs.get(f"weights/{task.name}")
            for values in (own.float() for own in outputs[task.name]):
                if (own := effects.get(task.name)) is not None:
                    served = position_bias.placed(values.detach(), own, None)
                    losses.append(self._loss(task, served, targets, weights))
                    values = position_bias.placed(values, own, inputs.get("slots"))
                losses.append(self._loss(task, values, targets, weights))
                shown += losses[-1:] if task is features.signature.tasks[0] else []
        loss, main = sum(losses[1:], losses[0]), sum(shown[1:], shown[0]) / len(shown)
        if not self._frequencies:
            return main, loss
        penalty = self.network.penalty(features, self._stats(inputs["counts"])).reshape(-1)
        return main, loss + self._mean(penalty, inputs.get("weights"))

    def stats(self, batch: Batch) -> TrainingStats | None:
        """None unless the network has a penalty."""
        if not self._frequencies:
            return None
        return self._stats(self._device.put(self._frequencies.of(batch)))

    def _stats(self, counts: Tensor) -> TrainingStats:
        return TrainingStats(counts, self._rows, self._curvature, self._task_curvatures)

    def _outputs(self, features: Features) -> dict[str, list[Tensor]]:
        """Of each task: those of the members that predict it, or else the network's."""
        members = [self.network.by_task(own) for own in self.network.members(features)]
        names = [task.name for task in features.signature.tasks]
        found = {name: [own[name] for own in members if name in own] for name in names}
        whole = {} if all(found.values()) else self.network.outputs(features)
        return {name: own or [whole[name]] for name, own in found.items()}

    def _loss(
        self, task: TaskSpec, values: Tensor, targets: Tensor, weights: Tensor | None
    ) -> Tensor:
        loss = self._mean(task.loss(values, targets), weights)
        return loss if task.weight == 1 else task.weight * loss

    def _mean(self, by_row: Tensor, weights: Tensor | None) -> Tensor:
        return (by_row if weights is None else by_row * weights).mean()
