"""One training step in PyTorch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from ctrflow import keyed, progress
from ctrflow.artifacts.chunks import Shard
from ctrflow.dataset.encoded import Split
from ctrflow.dataset.loader import spread_chunks
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.interface import LookedUp, TrainableEmbeddings
from ctrflow.embeddings.joint import JointTables
from ctrflow.embeddings.packed import Inputs, Packed
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models import position_bias
from ctrflow.models.building import Scores, load_weights, new_network, weights_of
from ctrflow.models.network import Network, Start
from ctrflow.models.settings import HIGH_RATES
from ctrflow.schema.batch import Batch
from ctrflow.training.hyperparameters import Hyperparameters
from ctrflow.training.job import USUAL_UNREAD_STEPS, TrainingJob
from ctrflow.training.pytorch.cuda_graph import GraphedStep
from ctrflow.training.pytorch.device_optimizer import DeviceOptimizer
from ctrflow.training.pytorch.fused import FusedBackward
from ctrflow.training.pytorch.model import TorchModel
from ctrflow.training.pytorch.objective import Objective
from ctrflow.training.pytorch.prefetch import Prefetcher
from ctrflow.transform.texts import Array

_SAMPLE_CHUNKS = 3
_POSITION_RATES = {**HIGH_RATES, "sgd": 0.4}


class TorchLearner:
    unread_steps = USUAL_UNREAD_STEPS

    def __init__(
        self,
        job: TrainingJob,
        tables: TrainableEmbeddings,
        device: Device,
        training: Split,
        label_mean: float,
    ) -> None:
        def sample() -> Batch:
            return Batch.concatenate(list(spread_chunks(training, _SAMPLE_CHUNKS)))

        self._job, self._tables, self._device, self._rank = job, tables, device, 0
        means = {name: fit.mean for name, fit in job.spec.fits.items()}
        biases = {
            task.name: task.first_bias(means.get(task.name, label_mean)) for task in job.spec.tasks
        }
        network = new_network(job.spec, Start(job.seed, biases, sample, device.where.type))
        self._network, in_bfloat16 = network.to(device.where), job.settings.precision == "bf16"
        objective = Objective(
            network, job.spec, device, training, label_mean, in_bfloat16=in_bfloat16
        )
        self._objective: nn.Module = objective
        self._model = TorchModel(Scores(network), tables, device)
        self._prefetcher = Prefetcher(partial(_send, device, objective, tables))
        self._graph = GraphedStep(job.name, device) if _uses_graphs(job, device) else None
        # The layers' rate, the tables' rate and the step, where a captured step can read them.
        self._schedule = [
            torch.zeros((), dtype=dtype, device=device.where)
            for dtype in (torch.float32, torch.float32, torch.float64)
        ]
        self._optimizer = _dense_optimizer(network, job.settings, device, self._schedule[0])
        self._fused = self._fused_step(objective) if device.is_host else None

    def prefetched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches if self._device.is_host else self._prefetcher.ahead(batches)

    def step(self, batch: Batch, step: int) -> Tensor:
        settings = self._job.settings
        if not self._network.training:
            self._network.train()
        self._seed(keyed.key(self._job.seed, "step", step, self._rank))
        factor = settings.rate_factor(step)
        rate, table_rate = settings.learning_rate * factor, settings.table_learning_rate * factor
        run = self._step_on_host if self._device.is_host else self._step_on_device
        return run(batch, rate, table_rate, settings.earlier_steps + step)

    def score(self, batch: Batch) -> Array:
        return self._model.score(batch)

    @torch.no_grad()
    def choose(self, validation_loss: Callable[[], float]) -> None:
        self._network.choose(validation_loss)

    def shards(self) -> list[Shard]:
        return self._tables.shards()

    def dense_weights(self) -> Mapping[str, Array]:
        return weights_of(self._network)

    def dense_state(self) -> Mapping[str, Array]:
        return {
            f"{name}/{key}": value.cpu().numpy()
            for name, parameter in self._network.stored.named_parameters()
            for key, value in self._optimizer.state.get(parameter, {}).items()
            if isinstance(value, Tensor)
        }

    def load_dense(self, weights: Mapping[str, Array], state: Mapping[str, Array]) -> None:
        load_weights(self._network, weights)
        names = {parameter: name for name, parameter in self._network.stored.named_parameters()}
        ordered = [own for group in self._optimizer.param_groups for own in group["params"]]
        places = {names[parameter]: at for at, parameter in enumerate(ordered)}
        by_place: dict[int, dict[str, Tensor]] = {}
        for entry, values in state.items():
            name, _, key = entry.rpartition("/")
            by_place.setdefault(places[name], {})[key] = torch.tensor(values)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": by_place})

    def _fused_step(self, objective: Objective, ranks: int = 1) -> FusedBackward | None:
        return FusedBackward.of(self._job, objective, self._job.settings.batch_size // ranks)

    def _over_ranks(self, gradients: Tensor) -> Tensor:
        return gradients

    def _step_on_host(self, batch: Batch, rate: float, table_rate: float, step: int) -> Tensor:
        looked_up = self._tables.lookup_to_train(batch, table_rate, step)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["rate_factor"]
        with self._fused.without_pools() if self._fused else nullcontext():
            if self._fused:
                loss = self._fused.run(batch, looked_up, self._over_ranks)
            else:
                loss = self._backpropagate(batch, looked_up)
            self._update_layers()
        self._tables.update()
        return loss.detach()

    def _step_on_device(self, batch: Batch, rate: float, table_rate: float, step: int) -> Tensor:
        def compute(inputs: Inputs) -> Tensor:
            if isinstance(self._tables, JointTables):
                looked_up = self._tables.lookup_from(inputs, batch, *self._schedule[1:])
            else:
                looked_up = self._tables.lookup_to_train(batch, table_rate, step)
            loss = self._backpropagate(inputs, looked_up)
            self._update_layers()
            self._tables.update()
            return loss.detach()

        for tensor, value in zip(self._schedule, (rate, table_rate, step), strict=True):
            tensor.fill_(value)
        packed = self._device.receive(self._prefetcher.sent(batch))
        return self._graph.run(compute, packed) if self._graph else compute(packed.inputs())

    def _update_layers(self) -> None:
        self._optimizer.step()
        with torch.no_grad():
            self._network.after_step()

    def _backpropagate(self, given: Batch | Inputs, looked_up: LookedUp) -> Tensor:
        self._optimizer.zero_grad()
        with _matrix_precision(self._job.settings.precision):
            losses: tuple[Tensor, Tensor] = self._objective(given, looked_up)
            losses[1].backward()
        return losses[0]

    def _seed(self, seed: int) -> None:
        if self._device.where.type == "cuda":
            torch.cuda.manual_seed(seed)
        torch.default_generator.manual_seed(seed)


def _send(
    device: Device, objective: Objective, tables: TrainableEmbeddings, batch: Batch
) -> Packed:
    of_tables = tables.inputs(batch) if isinstance(tables, JointTables) else {}
    return device.send({**of_tables, **objective.inputs(batch)})


def _uses_graphs(job: TrainingJob, device: Device) -> bool:
    if job.config.cuda_graphs and not device.has_graphs:
        progress.warn(f"models.{job.name}.cuda_graphs has no effect: torch finds no GPU.")
    return job.config.cuda_graphs and device.has_graphs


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
    network: Network, settings: Hyperparameters, device: Device, rate: Tensor
) -> torch.optim.Optimizer:
    name = settings.optimizer
    factors, by_factor = network.rate_factors(), defaultdict(list)
    of_positions = _POSITION_RATES[name] / settings.learning_rate
    factors = factors | dict.fromkeys(position_bias.effects_of(network).values(), of_positions)
    for parameter in network.parameters():
        by_factor[factors.get(parameter, 1)].append(parameter)
    groups = [{"params": own, "rate_factor": factor} for factor, own in by_factor.items()]
    if not device.is_host:
        return DeviceOptimizer(groups, name, rate)
    if name == "sgd":
        return torch.optim.SGD(groups, fused=True)
    if name == "adam":
        return torch.optim.Adam(groups, betas=(BETA1, BETA2), eps=EPSILON, fused=True)
    return torch.optim.Adagrad(groups, eps=EPSILON, fused=True)
