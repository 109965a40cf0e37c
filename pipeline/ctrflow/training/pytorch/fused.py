"""Running a network's CPU kernel in place of autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings.interface import LookedUp
from ctrflow.models.network import FusedObjective, FusedStep, Network
from ctrflow.schema.batch import Batch
from ctrflow.training.job import TrainingJob
from ctrflow.training.pytorch.objective import Objective
from ctrflow.transform.texts import Array

_Run = Callable[..., tuple[Any, Array, Array]]


class FusedBackward:
    def __init__(self, kernel: FusedStep | FusedObjective, network: Network, run: _Run) -> None:
        self.without_pools, self._network, self._run = kernel.without_pools, network, run

    @classmethod
    def of(cls, job: TrainingJob, objective: Objective, rows: int) -> "FusedBackward | None":
        network, threads = objective.network, torch.get_num_threads()
        if job.settings.precision == "bf16" or job.spec.fits or job.spec.features.position:
            return None
        if whole := network.fused_objective(rows, threads):
            return cls(whole, network, lambda batch, *own: whole.run(*own, objective.stats(batch)))
        if step := network.fused_step(network.settings, network.signature, rows, threads):
            return cls(step, network, lambda _, *own: step.run(*own))
        return None

    def run(
        self, batch: Batch, looked_up: LookedUp, over_ranks: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The main task's loss. It leaves the gradients where autograd would."""
        parameters, vectors = list(self._network.parameters()), looked_up.vectors
        values = np.concatenate([own.detach().numpy().ravel() for own in parameters])
        supervision = self._network.signature.tasks[0].supervision(batch)
        inputs = batch.dense, vectors.detach().numpy(), *supervision
        loss, by_parameters, by_vectors = self._run(batch, values, *inputs)
        vectors.backward(torch.from_numpy(by_vectors))
        gradients = over_ranks(torch.from_numpy(by_parameters))
        parts = gradients.split([own.numel() for own in parameters])
        for own, gradient in zip(parameters, parts, strict=True):
            own.grad = gradient.view_as(own)
        return torch.tensor(loss)
