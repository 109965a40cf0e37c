"""Building a model's dense layers: new, or from saved weights.

A network maps dense values [rows, columns] and the looked-up vectors, side by side as
[rows, sum of widths], to one logit a row.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.models import first_weights
from ctrflow.models.autofm import AutoFM
from ctrflow.models.dcnv2 import DCNv2
from ctrflow.models.deepfm import DeepFM
from ctrflow.models.dlrm import DLRM
from ctrflow.models.finalmlp import FinalMLP
from ctrflow.models.logistic import Logistic
from ctrflow.models.plugins import build_plugin
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array

_ARCHITECTURES: dict[str, type[nn.Module]] = {
    "autofm": AutoFM,
    "dlrm": DLRM,
    "dcnv2": DCNv2,
    "deepfm": DeepFM,
    "finalmlp": FinalMLP,
    "logistic": Logistic,
}


def new_network(spec: ModelSpec, seed: int, label_mean: float) -> nn.Module:
    """A built-in one starts by predicting about the mean label; a user's keeps its own weights."""
    network = _build(spec, seed)
    if spec.architecture.name not in _ARCHITECTURES:
        return network
    with torch.no_grad():
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear):
                drawn = first_weights.of_linear(
                    spec, seed, name, layer.in_features, layer.out_features
                )
                for parameter, values in zip(layer.parameters(), drawn, strict=False):
                    parameter.copy_(torch.from_numpy(values))
        last = "bias" if isinstance(network, Logistic) else "output.bias"
        network.get_parameter(last).fill_(first_weights.of_output_bias(spec, label_mean))
    return network


def saved_network(model: StoredModel) -> nn.Module:
    network = _build(model.spec, seed=0)
    load_weights(network, model.dense_weights())
    return network.eval()


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: values.cpu().numpy() for name, values in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, Array]) -> None:
    network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})


def count_parameters(spec: ModelSpec) -> int:
    is_built_in = spec.architecture.name in _ARCHITECTURES
    with torch.device("meta" if is_built_in else "cpu"):  # it may be too large to allocate
        return sum(parameter.numel() for parameter in _build(spec, seed=0).parameters())


class Scores(nn.Module):
    """A network's output as it is served, [rows, 1]: a probability, or a regression's number."""

    def __init__(self, network: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.network = network
        self.is_binary = spec.features.task == "binary"
        self.offset, self.scale = spec.output_offset, spec.output_scale

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        outputs: Tensor = self.offset + self.scale * self.network(dense, vectors).reshape(-1, 1)
        return torch.sigmoid(outputs) if self.is_binary else outputs


def _build(spec: ModelSpec, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed.key(seed, "network"))
        if kind := _ARCHITECTURES.get(spec.architecture.name):
            return kind(spec.architecture, len(spec.features.dense), spec.vector_widths)
        return build_plugin(spec)
