"""One training step in PyTorch, alone or as one of several ranks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow import keyed
from ctrflow.artifacts.chunks import Shard
from ctrflow.config.model import Optimizer
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.interface import TrainableEmbeddings
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models.autofm import AutoFM
from ctrflow.models.kernels import dots
from ctrflow.models.kernels.fused_dlrm import FusedDlrm
from ctrflow.models.networks import load_weights, new_network, weights_of
from ctrflow.schema.batch import Batch
from ctrflow.training.job import USUAL_UNREAD_STEPS, TrainingJob
from ctrflow.training.pytorch.model import TorchModel
from ctrflow.training.pytorch.penalty import prepare_penalty
from ctrflow.training.pytorch.process_group import TorchProcessGroup
from ctrflow.transform.texts import Array

_QUICK_PACE = 8


class TorchLearner:
    unread_steps = USUAL_UNREAD_STEPS

    def __init__(
        self, job: TrainingJob, tables: TrainableEmbeddings, device: Device, label_mean: float
    ) -> None:
        self._job, self._tables, self._device, self._rank = job, tables, device, 0
        self._is_binary = job.spec.features.task == "binary"
        self._network = new_network(job.spec, job.seed, label_mean)
        self._penalty = prepare_penalty(job, self._network, device)
        self._network.to(device.where)
        self._forward = self._network
        self._model = TorchModel(job.spec, self._network, tables, device)
        self._optimizer = _dense_optimizer(self._network, job.settings.optimizer, device.where)
        self._autocasts_on = "cuda" if device.where.type == "cuda" else "cpu"
        self._draws_numbers = bool(job.config.dropout) or job.config.is_plugin
        self._passes = (
            FusedDlrm(job.spec, torch.get_num_threads()) if self._suits_kernel() else None
        )
        if job.spec.architecture.interaction == "dot" and device.where.type == "cpu":
            dots.load()

    def step(self, batch: Batch, step: int) -> Tensor:
        settings = self._job.settings
        if not self._network.training:
            self._network.train()
        if self._draws_numbers:
            self._seed(keyed.key(self._job.seed, "step", step, self._rank))
        factor = settings.rate_factor(step)
        table_rate = settings.table_learning_rate * factor
        vectors = self._tables.lookup_to_train(batch, table_rate, settings.earlier_steps + step)
        for group, pace in zip(self._optimizer.param_groups, (1, _QUICK_PACE), strict=False):
            group["lr"] = settings.learning_rate * factor * pace
        with self._passes.without_pools() if self._passes else nullcontext():
            if self._passes:
                loss = self._run_kernel(self._passes, batch, vectors)
            else:
                loss = self._backpropagate(batch, vectors)
            self._optimizer.step()
        if isinstance(self._network, AutoFM):
            self._network.zero_vanishing_weights()
        self._tables.update()
        return loss.detach()

    def score(self, batch: Batch) -> Array:
        return self._model.score(batch)

    def shards(self) -> list[Shard]:
        return self._tables.shards()

    def dense_weights(self) -> Mapping[str, Array]:
        return weights_of(self._network)

    def dense_state(self) -> Mapping[str, Array]:
        return {
            f"{name}/{key}": value.cpu().numpy()
            for name, parameter in self._network.named_parameters()
            for key, value in self._optimizer.state.get(parameter, {}).items()
            if isinstance(value, Tensor)
        }

    def load_dense(self, weights: Mapping[str, Array], state: Mapping[str, Array]) -> None:
        load_weights(self._network, weights)
        names = {parameter: name for name, parameter in self._network.named_parameters()}
        ordered = [own for group in self._optimizer.param_groups for own in group["params"]]
        places = {names[parameter]: at for at, parameter in enumerate(ordered)}
        by_place: dict[int, dict[str, Tensor]] = {}
        for entry, values in state.items():
            name, _, key = entry.rpartition("/")
            by_place.setdefault(places[name], {})[key] = torch.tensor(values)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": by_place})

    def _suits_kernel(self, ranks: int = 1) -> bool:
        settings = self._job.settings
        return (
            self._device.where.type == "cpu"
            and settings.precision != "bf16"
            and FusedDlrm.suit(
                self._job.spec, settings.batch_size // ranks, torch.get_num_threads()
            )
        )

    def _run_kernel(self, passes: FusedDlrm, batch: Batch, vectors: Tensor) -> Tensor:
        """Leaves the gradients where autograd would."""
        parameters = list(self._network.parameters())
        values = np.concatenate([own.detach().numpy().ravel() for own in parameters])
        inputs = batch.dense, vectors.detach().numpy(), self._targets(batch), batch.weights
        loss, by_parameters, by_vectors = passes.run(values, *inputs)
        vectors.backward(torch.from_numpy(by_vectors))
        gradients = self._over_ranks(torch.from_numpy(by_parameters))
        parts = gradients.split([own.numel() for own in parameters])
        for own, gradient in zip(parameters, parts, strict=True):
            own.grad = gradient.view_as(own)
        return torch.tensor(loss)

    def _over_ranks(self, gradients: Tensor) -> Tensor:
        return gradients

    def _backpropagate(self, batch: Batch, vectors: Tensor) -> Tensor:
        precision, put = self._job.settings.precision, self._device.put
        measure = (
            functional.binary_cross_entropy_with_logits if self._is_binary else functional.mse_loss
        )
        self._optimizer.zero_grad()
        with _matrix_precision(precision):
            with torch.autocast(self._autocasts_on, torch.bfloat16, precision == "bf16"):
                outputs = self._forward(put(batch.dense), vectors)
            outputs, targets = outputs.float().reshape(-1), put(self._targets(batch))
            loss = self._mean(measure(outputs, targets, reduction="none"), batch)
            if self._penalty:
                (loss + self._mean(self._penalty(batch, vectors), batch)).backward()
            else:
                loss.backward()
        return loss

    def _targets(self, batch: Batch) -> Array:
        spec, labels = self._job.spec, batch.labels
        return labels if self._is_binary else (labels - spec.output_offset) / spec.output_scale

    def _mean(self, by_row: Tensor, batch: Batch) -> Tensor:
        return (
            by_row if batch.weights is None else by_row * self._device.put(batch.weights)
        ).mean()

    def _seed(self, seed: int) -> None:
        if self._device.where.type == "cuda":
            torch.cuda.manual_seed(seed)
        torch.default_generator.manual_seed(seed)


class RankLearner(TorchLearner):
    """Its layers are data-parallel. It takes its own share of each batch."""

    def __init__(
        self,
        job: TrainingJob,
        tables: TrainableEmbeddings,
        device: Device,
        label_mean: float,
        process_group: TorchProcessGroup,
    ) -> None:
        self._process_group = process_group
        super().__init__(job, tables, device, label_mean)
        self._rank = process_group.rank
        if not self._passes:
            self._forward = nn.parallel.DistributedDataParallel(
                self._network,
                process_group=process_group.tensors,
                broadcast_buffers=False,
                find_unused_parameters=job.config.is_plugin,
            )

    def step(self, batch: Batch, step: int) -> Tensor:
        return super().step(self._share(batch), step)

    def score(self, batch: Batch) -> Array:
        if self._network.training:  # batch norm's statistics differ, and rank 0's are saved
            self._process_group.copy_from_first(self._network.buffers())
        return self._process_group.concatenate(super().score(self._share(batch)))[: len(batch)]

    def _suits_kernel(self, ranks: int = 1) -> bool:
        """All must agree, since the two ways exchange gradients differently."""
        return all(self._process_group.gather(super()._suits_kernel(self._process_group.size)))

    def _over_ranks(self, gradients: Tensor) -> Tensor:
        return self._process_group.average(gradients)

    def _share(self, batch: Batch) -> Batch:
        """TorchRec needs equal shares, so a short one is filled up with rows that weigh nothing."""
        each = math.ceil(len(batch) / self._process_group.size)
        start = self._rank * each
        return batch.padded(each * self._process_group.size).take(slice(start, start + each))


@contextmanager
def _matrix_precision(precision: str) -> Iterator[None]:
    """For steps alone: scores stay in full precision, as the export computes them."""
    if precision != "tf32":
        yield
        return
    matmul = torch.backends.cuda.matmul
    earlier, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = earlier


def _dense_optimizer(
    network: nn.Module, name: Optimizer, where: torch.device
) -> torch.optim.Optimizer:
    fused = where.type == "cpu" or None
    quick = network.quick_parameters() if isinstance(network, AutoFM) else []
    usual = [own for own in network.parameters() if own not in set(quick)]
    groups = [{"params": parameters} for parameters in (usual, quick) if parameters]
    if name == "sgd":
        return torch.optim.SGD(groups, fused=fused)
    if name == "adam":
        return torch.optim.Adam(groups, betas=(BETA1, BETA2), eps=EPSILON, fused=fused)
    return torch.optim.Adagrad(groups, eps=EPSILON, fused=fused)
