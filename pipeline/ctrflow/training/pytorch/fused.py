"""Running a network's CPU kernel in place of autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings.interface import LookedUp
from ctrflow.models.network import FusedObjective, FusedStep, Network, TrainingStats
from ctrflow.schema.batch import Batch
from ctrflow.training.job import TrainingJob
from ctrflow.training.pytorch.objective import Objective
from ctrflow.transform.texts import Array

_Run = Callable[..., tuple[Any, Array, Array]]


class FusedBackward:
    def __init__(
        self, kernel: FusedStep | FusedObjective, network: Network, run_for: Callable[[Batch], _Run]
    ) -> None:
        self.without_pools, self._network, self._run_for = kernel.without_pools, network, run_for

    @classmethod
    def of(cls, job: TrainingJob, objective: Objective, rows: int) -> "FusedBackward | None":
        network, threads = objective.network, torch.get_num_threads()
        if job.settings.precision == "bf16" or job.spec.fits or job.spec.features.position:
            return None
        if network.has_penalty and (whole := network.fused_objective(rows, threads)):
            _load(run := whole.run, network)
            return cls(whole, network, lambda batch: partial(run, stats=_stats(objective, batch)))
        if step := network.fused_step(network.settings, network.signature, rows, threads):
            return cls(step, network, lambda _: step.run)
        return None

    def run(
        self, batch: Batch, looked_up: LookedUp, over_ranks: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The main task's loss. It leaves the gradients where autograd would."""
        parameters, vectors = list(self._network.parameters()), looked_up.vectors
        supervision = self._network.signature.tasks[0].supervision(batch)
        inputs = _end_to_end(parameters), batch.dense, vectors.detach().numpy(), *supervision
        loss, by_parameters, by_vectors = self._run_for(batch)(*inputs)
        if vectors.requires_grad:  # a model may have no tables
            vectors.backward(torch.from_numpy(by_vectors))
        gradients = over_ranks(torch.from_numpy(by_parameters))
        parts = gradients.split([own.numel() for own in parameters])
        for own, gradient in zip(parameters, parts, strict=True):
            own.grad = gradient.view_as(own)
        return torch.tensor(loss)


def _stats(objective: Objective, batch: Batch) -> TrainingStats:
    stats = objective.stats(batch)
    assert stats
    return stats


def _load(run: _Run, network: Network) -> None:
    """Now, so that the first step's time is a step's."""
    own = network.signature
    rows = (np.zeros((2, size), np.float32) for size in (len(own.dense), sum(own.widths)))
    stats = TrainingStats(torch.ones(2, len(own.widths)), 1, 1.0)
    run(_end_to_end(list(network.parameters())), *rows, np.zeros(2, np.float32), None, stats)


def _end_to_end(parameters: list[torch.nn.Parameter]) -> Array:
    return np.concatenate([own.detach().numpy().ravel() for own in parameters])
