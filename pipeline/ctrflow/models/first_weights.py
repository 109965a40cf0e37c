"""The layers' first weights, which follow from the seed and a layer's name in every backend."""

import math

import numpy as np

from ctrflow import keyed
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array


def of_linear(
    spec: ModelSpec, seed: int, name: str, inputs: int, outputs: int
) -> tuple[Array, Array]:
    """The weight [outputs, inputs] and the bias."""
    random = keyed.generator(seed, "layer", name)
    weight = random.normal(size=(outputs, inputs))
    while spec.architecture.init == "truncated_normal" and (outside := np.abs(weight) > 2).any():
        weight[outside] = random.normal(size=outside.sum())
    return weight * (2 / (inputs + outputs)) ** 0.5, random.normal(0, outputs**-0.5, outputs)


def of_output_bias(spec: ModelSpec, label_mean: float) -> float:
    if spec.features.task != "binary":  # the label is standardised
        return 0.0
    rate = min(max(label_mean, 1e-4), 1 - 1e-4)
    return math.log(rate / (1 - rate))
