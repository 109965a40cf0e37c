"""Several ids a row, whose vectors are pooled. Each such feature is a model input, `bag_N`."""

from collections.abc import Sequence

import numpy as np

from ..bags import ID_BITS, Bags
from ..features import FeatureSpec, OnnxGraph, Place, RawColumns


class BagFeature(FeatureSpec):
    kind, tensor_type = "bag", "INT64"

    @staticmethod
    def place(number: int) -> Place:
        return Place(f"bag_{number}", None)

    def encode(self, raw: RawColumns) -> Bags:
        return raw.id_lists(self)

    @staticmethod
    def onnx_vectors(graph: OnnxGraph, features: Sequence[FeatureSpec]) -> list[str]:
        return [_pooled(graph, feature) for feature in features]


def items_of(graph: OnnxGraph, feature: FeatureSpec) -> tuple[str, str, str]:
    """The count of rows, and each item's id and row; see `Bags.packed`."""
    node, constant, bag = graph.node, graph.constant, graph.places[feature.name].input
    zero, one, flat, unit = (constant([number]) for number in (0, 1, -1, 1 << ID_BITS))
    rows, ids = node("Shape", bag, end=1), node("Mod", bag, unit)
    places = node("CumSum", node("Expand", one, rows), constant(0), exclusive=1)
    owners = node("Add", node("Unsqueeze", places, one), node("Div", node("Sub", bag, ids), unit))
    ids, owners = node("Reshape", ids, flat), node("Reshape", owners, flat)
    is_item = node("Greater", ids, zero)
    ids, owners = (node("Compress", own, is_item, axis=0) for own in (ids, owners))
    return rows, ids, owners


def _pooled(graph: OnnxGraph, feature: FeatureSpec) -> str:
    """Each item's vector is added to the row that it belongs to."""
    node, constant = graph.node, graph.constant
    rows, ids, owners = items_of(graph, feature)
    owners = node("Unsqueeze", owners, constant([1]))

    def add_up(values: str, width: int) -> str:
        zeros = node("ConstantOfShape", node("Concat", rows, constant([width]), axis=0))
        targets = node("Expand", owners, node("Shape", values))
        return node("ScatterElements", zeros, targets, values, axis=0, reduction="add")

    sums = add_up(graph.look_up(ids, [feature]), graph.width)
    if graph.pooling == "sum":
        return sums
    ones = node("Expand", constant(np.ones(1, np.float32)), node("Shape", owners))
    return node("Div", sums, add_up(ones, 1))
