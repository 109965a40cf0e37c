"""One training step in PyTorch, as one of several ranks."""

import math

from torch import Tensor, nn

from ctrflow.dataset.encoded import Split
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.interface import TrainableEmbeddings
from ctrflow.schema.batch import Batch
from ctrflow.training.job import TrainingJob
from ctrflow.training.pytorch.fused import FusedBackward
from ctrflow.training.pytorch.learner import TorchLearner
from ctrflow.training.pytorch.objective import Objective
from ctrflow.training.pytorch.process_group import TorchProcessGroup
from ctrflow.transform.texts import Array


class RankLearner(TorchLearner):
    """Its layers are data-parallel. It takes its own share of each batch."""

    def __init__(
        self,
        job: TrainingJob,
        tables: TrainableEmbeddings,
        device: Device,
        training: Split,
        label_mean: float,
        group: TorchProcessGroup,
    ) -> None:
        self._group = group
        super().__init__(job, tables, device, training, label_mean)
        self._rank = group.rank
        if not self._fused:
            self._objective = nn.parallel.DistributedDataParallel(
                self._objective,
                process_group=group.tensors,
                broadcast_buffers=False,
                find_unused_parameters=job.config.is_plugin,
            )

    def step(self, batch: Batch, step: int) -> Tensor:
        return super().step(self._share(batch), step)

    def score(self, batch: Batch) -> Array:
        if self._network.training:  # batch norm's statistics differ, and rank 0's are saved
            self._group.copy_from_first(self._network.buffers())
        return self._group.concatenate(super().score(self._share(batch)))[: len(batch)]

    def _fused_step(self, objective: Objective, ranks: int = 1) -> FusedBackward | None:
        """All must agree, since the two ways exchange gradients differently."""
        fused = super()._fused_step(objective, self._group.size)
        return fused if all(self._group.gather(fused is not None)) else None

    def _over_ranks(self, gradients: Tensor) -> Tensor:
        return self._group.average(gradients)

    def _share(self, batch: Batch) -> Batch:
        """TorchRec needs equal shares, so a short one is filled up with rows that weigh nothing."""
        each = math.ceil(len(batch) / self._group.size)
        start = self._rank * each
        return batch.padded(each * self._group.size).take(slice(start, start + each))
