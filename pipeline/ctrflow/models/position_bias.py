"""The position's effect on each task's output. Any architecture gets it, among its own weights.

Training adds the effect of each row's slot. Serving adds one last effect, the reference, which is
fitted so that the mean score is that of the logs.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ctrflow.models.network import Network, Signature
from ctrflow.schema.positions import SLOTS
from ctrflow.transform.texts import Array

REFERENCE = SLOTS


def add_to(network: Network) -> None:
    for name in _names(network.signature).values():
        network.stored.register_parameter(name, nn.Parameter(torch.zeros(SLOTS + 1)))


def effects_of(network: Network) -> dict[str, nn.Parameter]:
    """By task. There are none without `data.position`."""
    held = dict(network.stored.named_parameters(recurse=False))
    return {task: held[name] for task, name in _names(network.signature).items() if name in held}


def placed(outputs: Tensor, effects: Tensor, slots: Tensor | None) -> Tensor:
    return outputs + (effects[REFERENCE] if slots is None else effects.index_select(0, slots))


def against_reference(signature: Signature, weights: Mapping[str, Array]) -> dict[str, list[float]]:
    """From a model's stored weights."""
    found = {task: weights[name] for task, name in _names(signature).items() if name in weights}
    return {task: (own[:REFERENCE] - own[REFERENCE]).tolist() for task, own in found.items()}


def _names(signature: Signature) -> dict[str, str]:
    return {task: f"position_effects_{key}" for task, key in signature.task_keys.items()}
