"""A list of floats of one length, such as a text's embedding. Each is a model input, `vector_N`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..features import FeatureSpec, Place, RawColumns
from ..indexed_rows import IndexedRows
from ..texts import Array
from .dense import LARGEST_DENSE_OUTPUT

INPUT_PREFIX = "vector_"
LONGEST_VECTOR = 8192
_BETWEEN_SPACES = re.compile(r"\d\s+[-+\d]")


class VectorFeature(FeatureSpec):
    kind, tensor_type = "vector", "FP32"

    @staticmethod
    def place(number: int) -> Place:
        return Place(f"{INPUT_PREFIX}{number}", None)

    def encode(self, raw: RawColumns) -> Array | IndexedRows:
        values, scaling = raw.vectors(self.name), raw.spec.vectors[self.name].apply
        return (
            replace(values, scaling=scaling) if isinstance(values, IndexedRows) else scaling(values)
        )


@dataclass(frozen=True)
class Vector:
    """A column's fitted scaling. All components share one deviation, which keeps its geometry."""

    mean: list[float]
    deviation: float = 1.0

    @cached_property
    def _mean(self) -> Array:
        return np.array(self.mean, np.float32)

    def apply(self, raw: Array) -> Array:
        """A missing vector, which is all NaN, becomes the mean."""
        with np.errstate(over="ignore"):
            values = (raw - self._mean) / np.float32(self.deviation)
        values[np.isnan(values[:, 0])] = 0
        clipped: Array = np.clip(values, -LARGEST_DENSE_OUTPUT, LARGEST_DENSE_OUTPUT, out=values)
        return clipped


def parse_vector(text: str) -> Array:
    """From `[0.1, 2]`, `0.1|2`, `0.1 2` or `0,1; 2`. Raises ValueError for any other item."""
    text = text.strip()
    text = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "{}", "()") else text
    if "_" in text:  # which Python would take for a mark between thousands
        raise ValueError(text)
    if mark := next((mark for mark in "|;^#" if mark in text), None):
        items = text.replace(",", ".").split(mark)
    elif "," in text and not _BETWEEN_SPACES.search(text):
        items = text.split(",")
    else:
        items = text.replace(",", ".").split()
    with np.errstate(over="ignore"):
        return np.array(items, np.float64).astype(np.float32)


def first_components(vectors: Array | IndexedRows) -> Array:
    """Which are NaN for the missing ones."""
    return vectors.table[vectors.indices, 0] if isinstance(vectors, IndexedRows) else vectors[:, 0]


def partly_finite(vectors: Array) -> Array:
    """The rows that are neither numbers throughout, nor missing."""
    return np.asarray(~np.isfinite(vectors).all(1) & ~np.isnan(vectors).all(1))
