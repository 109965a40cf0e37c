"""One id a row: a category, a cross or a number's bin. All form the model's input `ids`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..features import FeatureSpec, OnnxGraph, Place, RawColumns
from ..ids import MISSING_ID, UNKNOWN_ID
from ..texts import Array


class IdFeature(FeatureSpec):
    kind, tensor_type = "id", "INT64"

    @staticmethod
    def place(number: int) -> Place:
        return Place("ids", number)

    def encode(self, raw: RawColumns) -> Array:
        if bins := raw.spec.bins.get(self.name):
            return bins.apply(raw.numbers(bins.column)).astype(np.int32)
        return raw.ids(self)

    @staticmethod
    def onnx_vectors(graph: OnnxGraph, features: Sequence[FeatureSpec]) -> list[str]:
        ids, columns = "ids", [graph.places[own.name].column or 0 for own in features]
        if len(columns) < sum(place.input == ids for place in graph.places.values()):
            ids = graph.node("Gather", ids, graph.constant(columns), axis=1)
        return [graph.node("Flatten", graph.look_up(ids, features))]


@dataclass(frozen=True)
class Bins:
    """A dense column's fitted quantiles."""

    column: str
    edges: list[float]

    @property
    def rows(self) -> int:
        return UNKNOWN_ID + 2 + len(self.edges)

    def apply(self, raw: Array) -> Array:
        """A value on an edge belongs to the bin below it."""
        ids = UNKNOWN_ID + 1 + np.searchsorted(self.edges, raw)
        return np.where(np.isfinite(raw), ids, MISSING_ID)
