"""The layers' first weights, which follow from the seed and a layer's name in every backend."""

import numpy as np

from ctrflow import keyed
from ctrflow.models.settings import Init
from ctrflow.transform.texts import Array


def of_linear(init: Init, seed: int, name: str, inputs: int, outputs: int) -> tuple[Array, Array]:
    """The weight [outputs, inputs] and the bias."""
    random = keyed.generator(seed, "layer", name)
    weight = random.normal(size=(outputs, inputs))
    while init == "truncated_normal" and (outside := np.abs(weight) > 2).any():
        weight[outside] = random.normal(size=outside.sum())
    return weight * (2 / (inputs + outputs)) ** 0.5, random.normal(0, outputs**-0.5, outputs)
