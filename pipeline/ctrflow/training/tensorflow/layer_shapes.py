"""DLRM's layers, under the names and shapes that the model files give them.

Training keeps all their numbers end to end, so that one exchange and one update serve them all.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctrflow.models import first_weights
from ctrflow.models.architectures.dlrm import DlrmSettings
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Linear:
    name: str
    inputs: int
    outputs: int
    norm: str | None = None  # the batch norm after its ReLU


class LayerShapes:
    def __init__(self, spec: ModelSpec) -> None:
        """Names count every module of torch's `Sequential`s, also those without weights."""
        shape: DlrmSettings = spec.architecture.settings
        self.spec, self.settings, dense = spec, shape, len(spec.signature.dense)
        self.input_norm = "bottom.0" if shape.batch_norm_inputs and dense else None
        widths = shape.bottom_widths(dense)
        self.bottom = [
            Linear(f"bottom.{bool(self.input_norm) + 2 * at}", *pair)
            for at, pair in enumerate(pairwise(widths))
        ]
        self.vectors = len(spec.vector_widths) + bool(dense)
        widths = shape.top_widths(spec.signature)
        step = 2 + shape.batch_norm + bool(shape.dropout)
        self.top = [
            Linear(f"top.{step * at}", *pair, f"top.{step * at + 2}" if shape.batch_norm else None)
            for at, pair in enumerate(pairwise(widths))
        ]
        self.output = Linear("output", widths[-1], 1)
        self.linears = [*self.bottom, *self.top, self.output]
        norms = {self.input_norm: dense} | {layer.norm: layer.outputs for layer in self.top}
        self.parameters: Shapes = {}
        self.statistics: Shapes = {}  # batch norm's, which no gradient moves
        for layer in self.linears:
            self.parameters[f"{layer.name}.weight"] = (layer.outputs, layer.inputs)
            self.parameters[f"{layer.name}.bias"] = (layer.outputs,)
        for name in filter(None, norms):
            self.parameters |= {f"{name}.{key}": (norms[name],) for key in ("weight", "bias")}
            self.statistics |= {f"{name}.running_{key}": (norms[name],) for key in ("mean", "var")}
            self.statistics[f"{name}.num_batches_tracked"] = ()

    @property
    def size(self) -> int:
        return sum(sizes(self.parameters))

    def first_weights(self, seed: int, label_mean: float) -> dict[str, Array]:
        weights = {
            name: np.full(shape, float(name.endswith((".weight", ".running_var"))))
            for name, shape in (self.parameters | self.statistics).items()
        }
        for layer in self.linears:
            drawn = first_weights.of_linear(
                self.settings.init, seed, layer.name, layer.inputs, layer.outputs
            )
            weights[f"{layer.name}.weight"], weights[f"{layer.name}.bias"] = drawn
        weights["output.bias"][:] = self.spec.tasks[0].first_bias(label_mean)
        return weights


def sizes(shapes: Shapes) -> list[int]:
    return list(map(math.prod, shapes.values()))


def flatten(weights: Mapping[str, Array], shapes: Shapes) -> Array:
    return np.concatenate([[], *(weights[name].ravel() for name in shapes)], dtype=np.float32)


def unflatten(values: Array, shapes: Shapes) -> dict[str, Array]:
    parts = np.split(values, np.cumsum(sizes(shapes), dtype=int))
    named = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=False)}
    counts = [name for name in named if name.endswith(".num_batches_tracked")]
    return named | {name: named[name].astype(np.int64) for name in counts}
