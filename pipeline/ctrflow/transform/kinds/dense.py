"""A number. All of them form the model's input `dense`."""

from dataclasses import dataclass

import numpy as np

from ..features import FeatureSpec, Place, RawColumns
from ..texts import Array

LARGEST_DENSE_OUTPUT = 1e9


class DenseFeature(FeatureSpec):
    kind, tensor_type = "dense", "FP32"

    @staticmethod
    def place(number: int) -> Place:
        return Place("dense", number)

    def encode(self, raw: RawColumns) -> Array:
        return raw.spec.scalings[self.name].apply(raw.numbers(self.name))


@dataclass(frozen=True)
class Dense:
    """A column's fitted scaling."""

    name: str
    fill: float = 0.0
    min: float | None = None
    max: float | None = None
    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0

    def unscaled(self, raw: Array) -> Array:
        values: Array = raw.astype(np.float64)
        np.putmask(values, ~np.isfinite(raw), self.fill)
        if self.min is not None or self.max is not None:
            np.clip(values, self.min, self.max, out=values)
        if self.log:  # in float64 this is as good as log1p, and twice as fast
            sizes = np.abs(values)
            sizes += 1
            np.copysign(np.log(sizes, out=sizes), values, out=values)
        return values

    def apply(self, raw: Array) -> Array:
        values = self.unscaled(raw)
        values -= self.mean
        values /= self.deviation
        np.clip(values, -LARGEST_DENSE_OUTPUT, LARGEST_DENSE_OUTPUT, out=values)
        return values.astype(np.float32)
