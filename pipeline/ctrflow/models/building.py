"""Building a model's network: new, or from saved weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.network import Features, Network, Start
from ctrflow.models.plugins import build_plugin, naming_mistakes
from ctrflow.models.spec import ModelSpec
from ctrflow.models.target_statistics import TargetStatistics
from ctrflow.transform.texts import Array


def new_network(spec: ModelSpec, start: Start) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed.key(start.seed, "network"))
        network = _build(spec)
        with torch.no_grad(), naming_mistakes(spec.architecture.name, spec.signature):
            network.initialise(start)
    return network


def saved_network(spec: ModelSpec, weights: Mapping[str, Array]) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = _build(spec)
    load_weights(network, weights)
    return network.eval()


def weights_of(network: Network) -> dict[str, Array]:
    return {name: values.cpu().numpy() for name, values in network.stored.state_dict().items()}


def load_weights(network: Network, weights: Mapping[str, Array]) -> None:
    network.stored.load_state_dict({name: torch.from_numpy(own) for name, own in weights.items()})


def count_parameters(spec: ModelSpec) -> int:
    where = "meta" if spec.architecture.name in BUILT_IN else "cpu"  # it may not fit in memory
    with torch.random.fork_rng(devices=[]), torch.device(where):
        return sum(parameter.numel() for parameter in _build(spec).parameters())


class Scores(nn.Module):
    """The main task's scores as they are served, [rows, 1]."""

    def __init__(self, network: Network, statistics: Mapping[str, Array] | None = None) -> None:
        super().__init__()
        self.network, self._task = network, network.signature.tasks[0]
        is_binary = self._task.is_binary
        self.statistics = TargetStatistics(statistics, is_binary=is_binary) if statistics else None

    def forward(self, dense: Tensor, vectors: Tensor, ids: Tensor | None = None) -> Tensor:
        """Only target statistics need the ids."""
        outputs = self.outputs(dense, vectors)
        if self.statistics:
            outputs = self.statistics(outputs, dense, ids)
        scores: Tensor = self._task.scores(outputs.reshape(-1, 1), torch)
        return scores

    def outputs(self, dense: Tensor, vectors: Tensor) -> Tensor:
        """The network's own."""
        features = Features(self.network.signature, dense, vectors)
        return self.network.outputs(features)[self._task.name]


def _build(spec: ModelSpec) -> Network:
    name, settings = spec.architecture.name, spec.architecture.settings
    if name in BUILT_IN:
        return BUILT_IN[name](settings, spec.signature)
    return build_plugin(name, settings, spec.signature)
