"""A number. All of them form the model's input `dense`."""

from collections.abc import Mapping, Sequence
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


class DenseColumns:
    """`Dense.apply` for all columns at once, since a request's time goes into NumPy's calls."""

    def __init__(self, scalings: Sequence[Dense]) -> None:
        self._names = [own.name for own in scalings]
        settings = [
            (own.fill, _or(own.min, -np.inf), _or(own.max, np.inf), own.mean, own.deviation)
            for own in scalings
        ]
        self._settings = tuple(np.array(settings, np.float64).reshape(-1, 5, 1).swapaxes(0, 1))
        self._logs = np.array([own.log for own in scalings], bool)[:, None]

    def apply(self, columns: Mapping[str, Array], rows: int) -> dict[str, Array]:
        fills, lows, highs, means, deviations = self._settings
        values = np.empty((len(self._names), rows))
        for at, name in enumerate(self._names):
            values[at] = columns[name]
        values = np.where(np.isfinite(values), values, fills)
        values = np.minimum(np.maximum(values, lows), highs)
        values = np.where(self._logs, np.copysign(np.log(np.abs(values) + 1), values), values)
        values = np.maximum((values - means) / deviations, -LARGEST_DENSE_OUTPUT)
        scaled = np.minimum(values, LARGEST_DENSE_OUTPUT).astype(np.float32)
        return dict(zip(self._names, scaled, strict=True))


def _or(limit: float | None, otherwise: float) -> float:
    return otherwise if limit is None else limit
