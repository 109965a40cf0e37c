"""Building a model's network: new, or from saved weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.models import position_bias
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
            position_bias.initialise(network, start)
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
    """Each task's scores as they are served."""

    def __init__(
        self,
        network: Network,
        statistics: Mapping[str, Mapping[str, Array]] | None = None,
        held_in: type[TargetStatistics] = TargetStatistics,
    ) -> None:
        """`statistics` are by task."""
        super().__init__()
        self.network, self.statistics = network, nn.ModuleDict()
        for task in network.signature.tasks:
            if tensors := (statistics or {}).get(task.name):
                key = network.signature.task_keys[task.name]
                self.statistics[key] = held_in(tensors, is_binary=task.is_binary)

    def forward(
        self, features: Features, ids: Tensor | None = None, slots: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Only target statistics need the ids. With `slots`, the scores are at those positions."""
        signature, outputs = features.signature, self.network.outputs(features)
        for name, key in signature.task_keys.items():
            if key in self.statistics:
                scalars = features.dense[:, sum(signature.content_vectors.values()) :]
                outputs[name] = self.statistics[key](outputs[name], scalars, ids)
        for name, effects in position_bias.effects_of(self.network).items():
            outputs[name] = position_bias.placed(outputs[name], effects, slots)
        scores: dict[str, Tensor] = {}
        for task in signature.tasks:
            own = task.scores(outputs[task.name].reshape(-1, 1), torch)
            scores[task.name] = own * scores[task.given] if task.given else own
        return scores


def _build(spec: ModelSpec) -> Network:
    name, settings = spec.architecture.name, spec.architecture.settings
    if name in BUILT_IN:
        network = BUILT_IN[name](settings, spec.signature)
    else:
        network = build_plugin(name, settings, spec.signature)
    if spec.features.position:
        position_bias.add_to(network)
    return network
