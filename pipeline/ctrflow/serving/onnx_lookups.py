"""The ONNX nodes from the model's inputs to those of its traced layers."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ctrflow.config.export import TableType
from ctrflow.embeddings.groups import TableGroup, groups_of
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.onnx_tables import scales_name, table_name
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.kinds.sequence import onnx_items
from ctrflow.transform.ranking import REPEATS
from ctrflow.transform.texts import Array

FIRSTS, OWNERS = "context_firsts", "context_owners"  # see `models.contexts.Contexts`


def lookup_nodes(
    graph: onnx.GraphProto, spec: ModelSpec, storage: TableType, shared: list[str] | None
) -> list[onnx.NodeProto]:
    """They give `vectors`, the unpooled sequences' tensors, and where each context begins."""
    builder, order, parts = _Builder(graph), list[int](), []
    with_tables = [own for own in spec.features.specs if own.table]
    looked_up, unpooled = with_tables[: len(spec.pooled)], with_tables[len(spec.pooled) :]
    sources = _contexts(builder) if shared else ""
    for group in groups_of(spec):
        lookups = _Lookups(graph, builder.nodes, spec, group, storage)
        for own in (own for own in unpooled if own.table in group.tables):
            for part, tensor in onnx_items(lookups, own)._asdict().items():
                builder.name(tensor, f"{lookups.places[own.name].input}_{part}")

        def kind(feature: FeatureSpec) -> tuple[type, bool]:
            is_list = spec.features.places[feature.name].column is None
            return type(feature), is_list and feature.name in (shared or ())

        held = (own for own in looked_up if own.table in group.tables)
        for (_, is_pooled_once), alike in groupby(held, kind):
            found = (features := list(alike))[0].onnx_vectors(lookups, features)
            parts += (
                [builder.node("Gather", v, sources) for v in found] if is_pooled_once else found
            )
            order += map(looked_up.index, features)
    if parts:
        vectors = builder.node("Concat", *parts, axis=1)
        if order != sorted(order):
            columns = np.argsort(
                np.repeat(order, np.array(spec.vector_widths)[order]), kind="stable"
            )
            vectors = builder.node("Gather", vectors, builder.constant(columns), axis=1)
        builder.name(vectors, "vectors")
    return builder.nodes


def _contexts(builder: "_Builder") -> str:
    """Returns each row's first row of the same context."""
    node, constant = builder.node, builder.constant
    is_first = node("Sub", constant(1), node("Reshape", REPEATS, constant([-1])))
    builder.name(node("Reshape", node("NonZero", is_first), constant([-1])), FIRSTS)
    builder.name(node("Sub", node("CumSum", is_first, constant(0)), constant(1)), OWNERS)
    return node("Gather", FIRSTS, OWNERS)


class _Builder:
    def __init__(self, graph: onnx.GraphProto, nodes: list[onnx.NodeProto] | None = None) -> None:
        self._graph, self.nodes = graph, [] if nodes is None else nodes

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"lookup_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: Array | list[int] | int) -> str:
        name = f"lookup_constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def name(self, tensor: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))


class _Lookups(_Builder):
    """The `OnnxGraph` of one group of tables."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        nodes: list[onnx.NodeProto],
        spec: ModelSpec,
        group: TableGroup,
        storage: TableType,
    ) -> None:
        super().__init__(graph, nodes)
        self._group, self._storage = group, storage
        self.width, self.places = group.width, spec.features.places
        self.pooling: str = spec.architecture.pooling

    def look_up(self, ids: str, features: Sequence[FeatureSpec]) -> str:
        offsets = self.constant([self._group.tables[str(own.table)].start for own in features])
        rows = self.node("Add", ids, offsets)
        vectors = self.node("Gather", table_name(self._group), rows)
        if self._storage != "fp32":
            vectors = self.node("Cast", vectors, to=TensorProto.FLOAT)
        if self._storage == "int8":
            vectors = self.node("Mul", vectors, self.node("Gather", scales_name(self._group), rows))
        return vectors
