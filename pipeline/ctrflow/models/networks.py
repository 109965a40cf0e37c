"""Building a model's dense layers: new, or from saved weights."""

import torch
from torch import Tensor, nn

from ctrflow.data import keyed
from ctrflow.models.dlrm import DLRM
from ctrflow.models.files import SavedModel
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array

_ARCHITECTURES = {"dlrm": DLRM}


def new_network(spec: ModelSpec, seed: int, first_output: float) -> nn.Module:
    """Glorot-normal weights and normal biases. It starts by predicting about `first_output`."""
    network = _ARCHITECTURES[spec.architecture.name](spec.architecture, spec.features)
    with torch.no_grad():
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear):
                random = keyed.generator(seed, "layer", name)
                outputs, inputs = layer.weight.shape
                weight = random.normal(0, (2 / (inputs + outputs)) ** 0.5, (outputs, inputs))
                layer.weight.copy_(torch.from_numpy(weight))
                layer.bias.copy_(torch.from_numpy(random.normal(0, outputs**-0.5, outputs)))
        network.output.bias.fill_(first_output)
    return network


def saved_network(model: SavedModel) -> nn.Module:
    spec = model.spec
    network = _ARCHITECTURES[spec.architecture.name](spec.architecture, spec.features)
    weights = model.dense_weights()
    network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return network.eval()


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: values.cpu().numpy() for name, values in network.state_dict().items()}


class Scores(nn.Module):
    """A network's output as it is served, [rows, 1]: a probability, or a regression's number."""

    def __init__(self, network: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.network = network
        self.is_binary = spec.features.task == "binary"
        self.offset, self.scale = spec.output_offset, spec.output_scale

    def forward(self, dense: Tensor, vectors: Tensor) -> Tensor:
        outputs: Tensor = self.offset + self.scale * self.network(dense, vectors).unsqueeze(1)
        return torch.sigmoid(outputs) if self.is_binary else outputs
