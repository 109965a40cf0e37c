"""One training step in PyTorch, as one of several ranks."""

from collections.abc import Iterator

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
    """Its layers are data-parallel. A batch is its own share of the rows."""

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

    def prefetched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """On this thread, since the loader talks to the other ranks. A model may lack tables."""
        ahead: Iterator[Batch] = getattr(self._tables, "prefetched", iter)(batches)
        return ahead

    def score(self, batch: Batch) -> Array:
        if self._network.training:  # batch norm's statistics differ, and rank 0's are saved
            self._group.copy_from_first(self._network.buffers())
        return super().score(batch)

    def _fused_step(self, objective: Objective, ranks: int = 1) -> FusedBackward | None:
        """All must agree, since the two ways exchange gradients differently."""
        fused = super()._fused_step(objective, self._group.size)
        return fused if all(self._group.gather(fused is not None)) else None

    def _over_ranks(self, gradients: Tensor) -> Tensor:
        return self._group.average(gradients)
