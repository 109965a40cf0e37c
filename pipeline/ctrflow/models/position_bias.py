"""The position's effect on each task's output. Any architecture gets it, among its own weights.

Training adds the effect of each row's slot. Serving adds one last effect, the reference, which is
fitted so that the mean score is that of the logs.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.models.network import Network, Signature, Start
from ctrflow.schema.batch import Batch
from ctrflow.schema.positions import SLOTS
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

REFERENCE = SLOTS
_SWEEPS, _MOST_IDS = 20, 2_000_000
_PRECISION = 2.0  # of the prior on each effect


def add_to(network: Network) -> None:
    for name in _names(network.signature).values():
        network.stored.register_parameter(name, nn.Parameter(torch.zeros(SLOTS + 1)))


def effects_of(network: Network) -> dict[str, nn.Parameter]:
    """By task. There are none without `data.position`."""
    held = dict(network.stored.named_parameters(recurse=False))
    return {task: held[name] for task, name in _names(network.signature).items() if name in held}


def initialise(network: Network, start: Start) -> None:
    """From an additive model of the slot and the ids.

    From zero, the tables would first take up the position's effect, and give it back only slowly.
    """
    if not (effects := effects_of(network)):
        return
    sample = start.sample().without_lists()
    sample = sample.take(slice(_MOST_IDS // (sample.ids.shape[1] + 1)))
    assert sample.positions is not None
    ids = [np.unique(own, return_inverse=True)[1] for own in sample.ids.T]
    for task in network.signature.tasks:
        found = _backfit(task, sample, [sample.positions, *ids], start.biases[task.name])
        effects[task.name][: len(found)] = torch.from_numpy(found - found[sample.positions].mean())


def _backfit(task: TaskSpec, sample: Batch, columns: list[Array], bias: float) -> Array:
    """The first column's effects. Each column in turn takes a step of Newton's method."""
    targets, weights = task.supervision(sample)
    weights = np.ones(len(sample)) if weights is None else weights
    effects = [np.zeros(column.max() + 1) for column in columns]
    outputs = np.full(len(sample), bias)
    for _ in range(_SWEEPS):
        for column, own in zip(columns, effects, strict=True):
            first, second = task.derivatives(torch.from_numpy(outputs), torch.tensor(targets))
            slopes = np.bincount(column, first.numpy() * weights) + _PRECISION * own
            step = (slopes / (np.bincount(column, second.numpy() * weights) + _PRECISION)).clip(
                -1, 1
            )
            own -= step
            outputs -= step[column]
    return effects[0]


def placed(outputs: Tensor, effects: Tensor, slots: Tensor | None) -> Tensor:
    return outputs + (effects[REFERENCE] if slots is None else effects.index_select(0, slots))


def against_reference(signature: Signature, weights: Mapping[str, Array]) -> dict[str, list[float]]:
    """From a model's stored weights."""
    found = {task: weights[name] for task, name in _names(signature).items() if name in weights}
    return {task: (own[:REFERENCE] - own[REFERENCE]).tolist() for task, own in found.items()}


def _names(signature: Signature) -> dict[str, str]:
    return {task: f"position_effects_{key}" for task, key in signature.task_keys.items()}
