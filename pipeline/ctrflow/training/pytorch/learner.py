"""One training step in PyTorch."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow.config.model import Optimizer
from ctrflow.data.batch import Batch
from ctrflow.embeddings.joint import JointTable, initial_rows
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models.files import save_model
from ctrflow.models.networks import new_network, weights_of
from ctrflow.models.spec import ModelSpec
from ctrflow.training.pytorch.model import TorchModel
from ctrflow.transform.texts import Array


class TorchLearner(TorchModel):
    def __init__(
        self,
        spec: ModelSpec,
        optimizer: Optimizer,
        seed: int,
        label_mean: float,
        device: torch.device,
    ) -> None:
        schema, width = spec.features, spec.architecture.embedding_dim
        is_binary = schema.task == "binary"
        network = new_network(spec, seed, _logit(label_mean) if is_binary else 0.0)
        tables = JointTable(schema, width, initial_rows(schema, width, seed), device, optimizer)
        super().__init__(spec, network, tables, device)
        self._loss = (
            functional.binary_cross_entropy_with_logits if is_binary else functional.mse_loss
        )
        self._optimizer = _dense_optimizer(self.network, optimizer, fused=device.type == "cpu")

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
        if not self.network.training:
            self.network.train()
        outputs = self.network(self.on_device(batch.dense), self.tables.lookup(batch))
        losses = self._loss(outputs, self.on_device(self._targets(batch)), reduction="none")
        if batch.weights is not None:
            losses = losses * self.on_device(batch.weights)
        loss = losses.mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self.tables.update(learning_rate)
        return loss.detach()

    def _targets(self, batch: Batch) -> Array:
        if self.spec.features.task == "binary":
            return batch.labels
        return (batch.labels - self.spec.output_offset) / self.spec.output_scale

    def save(self, folder: Path) -> None:
        save_model(folder, self.spec, weights_of(self.network), self.tables.read_rows)


def _dense_optimizer(network: nn.Module, name: Optimizer, *, fused: bool) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(network.parameters(), fused=fused or None)
    if name == "adam":
        betas = (BETA1, BETA2)
        return torch.optim.Adam(network.parameters(), betas=betas, eps=EPSILON, fused=fused or None)
    return torch.optim.Adagrad(network.parameters(), eps=EPSILON, fused=fused or None)


def _logit(rate: float) -> float:
    rate = min(max(rate, 1e-4), 1 - 1e-4)
    return math.log(rate / (1 - rate))
