"""The ONNX model: torch traces the dense layers, and the lookups are added to its graph.

So the tables go from the model's files to the export chunk by chunk, and never through torch.
"""

import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.groups import TableGroup, feature_order, groups_of
from ctrflow.models.networks import Scores, saved_network
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.signature import ANY_LENGTH, SCORE, TensorSpec, model_inputs
from ctrflow.transform.bags import ID_BITS
from ctrflow.transform.texts import Array

# ONNX Runtime has loaded these since 1.14, which is Triton 23.03.
OPSET, IR_VERSION = 18, 8
# One protobuf ends at 2 GB, and takes several copies to write. Larger tables get their own file.
LARGEST_INLINE_BYTES = 256 << 20
_TYPES = {"FP32": TensorProto.FLOAT, "INT64": TensorProto.INT64}


def write_onnx(saved: StoredModel, path: Path) -> None:
    """Write the file `path`; or a folder of that name, which holds the model and its tables."""
    schema, groups, model = saved.spec.features, groups_of(saved.spec), _trace(saved)
    graph = model.graph
    is_inline = sum(4 * group.rows * group.width for group in groups) <= LARGEST_INLINE_BYTES
    if not is_inline:
        path.mkdir()
        path /= path.name
    for group in groups:
        table = graph.initializer.add(name=_table_name(group), data_type=TensorProto.FLOAT)
        table.dims.extend([group.rows, group.width])
        if is_inline:
            table.raw_data = b"".join(block.data for block in saved.rows_of(group.tables))
        else:
            _write_external(saved.rows_of(group.tables), table, path.parent / f"{table.name}.bin")
    if groups:
        nodes = [*_Lookups(graph, saved.spec, groups).nodes, *graph.node]
        del graph.node[:]
        graph.node.extend(nodes)
    for part in (graph.input, graph.output, graph.value_info, graph.metadata_props):
        del part[:]
    graph.input.extend(map(_value_info, model_inputs(schema)))
    graph.output.append(_value_info(SCORE))
    for entry in (*graph.node, *graph.initializer):
        entry.ClearField("metadata_props")  # stack traces, in a field that needs IR version 10
    model.ir_version = IR_VERSION
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path)


class _Traced(nn.Module):
    """Stands in for the input that has no columns: Triton takes no empty tensor."""

    def __init__(self, scores: Scores, names: list[str]) -> None:
        super().__init__()
        self.scores, self.names = scores, names

    def forward(self, *inputs: Tensor) -> Tensor:
        given, empty = dict(zip(self.names, inputs, strict=True)), inputs[0][:, :0]
        scores: Tensor = self.scores(given.get("dense", empty), given.get("vectors", empty))
        return scores


def _trace(saved: StoredModel) -> onnx.ModelProto:
    widths = {"dense": len(saved.spec.features.dense), "vectors": sum(saved.spec.vector_widths)}
    examples = {name: torch.zeros(3, width) for name, width in widths.items() if width}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        program = torch.onnx.export(
            _Traced(Scores(saved_network(saved), saved.spec), list(examples)).eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=[SCORE.name],
            dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


class _Lookups:
    """The nodes from `ids` and each `bag_N` to `vectors`."""

    def __init__(self, graph: onnx.GraphProto, spec: ModelSpec, groups: list[TableGroup]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._spec = graph, spec
        parts = []
        for group in groups:
            parts += [self._singles(group)] if group.singles else []
            parts += [self._pooled(group, at) for at in group.bags]
        vectors, order = self._node("Concat", *parts, axis=1), feature_order(groups)
        if order != sorted(order):
            owners = np.repeat(order, [spec.vector_widths[at] for at in order])
            columns = self._integers(np.argsort(owners, kind="stable").tolist())
            self._node("Gather", vectors, columns, axis=1)
        self.nodes[-1].output[0] = "vectors"

    def _singles(self, group: TableGroup) -> str:
        ids = "ids"
        if len(group.singles) < len(self._spec.features.single_valued):
            ids = self._node("Gather", ids, self._integers(list(group.singles)), axis=1)
        return self._node("Flatten", self._gather(group, ids, list(group.singles.values())))

    def _pooled(self, group: TableGroup, at: int) -> str:
        """Each item's vector is added to the row that it belongs to; see `transform.bags`."""
        bag, first, flat = f"bag_{at}", self._integers([0]), self._integers([-1])
        unit, rows = self._integers([1 << ID_BITS]), self._node("Shape", bag, end=1)
        ids = self._node("Mod", bag, unit)
        ones = self._node("Expand", self._integers([1]), rows)
        places = self._node("CumSum", ones, self._integers(0), exclusive=1)
        distances = self._node("Div", self._node("Sub", bag, ids), unit)
        owners = self._node("Add", self._as_column(places), distances)
        ids, owners = self._node("Reshape", ids, flat), self._node("Reshape", owners, flat)
        is_item = self._node("Greater", ids, first)
        ids, owners = (self._node("Compress", own, is_item, axis=0) for own in (ids, owners))
        items, owners = self._gather(group, ids, [group.bags[at]]), self._as_column(owners)
        sums = self._add_up(items, owners, rows, group.width)
        if self._spec.architecture.pooling == "sum":
            return sums
        each = self._node("Expand", self._constant(np.ones(1, np.float32)), self._shape(owners))
        return self._node("Div", sums, self._add_up(each, owners, rows, 1))

    def _add_up(self, values: str, owners: str, rows: str, width: int) -> str:
        shape = self._node("Concat", rows, self._integers([width]), axis=0)
        zeros, targets = self._node("ConstantOfShape", shape), self._shape(values)
        targets = self._node("Expand", owners, targets)
        return self._node("ScatterElements", zeros, targets, values, axis=0, reduction="add")

    def _as_column(self, values: str) -> str:
        return self._node("Unsqueeze", values, self._integers([1]))

    def _shape(self, values: str) -> str:
        return self._node("Shape", values)

    def _gather(self, group: TableGroup, ids: str, offsets: list[int]) -> str:
        rows = self._node("Add", ids, self._integers(offsets))
        return self._node("Gather", _table_name(group), rows)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"lookup_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _integers(self, values: list[int] | int) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, values: Array) -> str:
        name = f"lookup_constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def _table_name(group: TableGroup) -> str:
    return f"tables_{group.width}"


def _write_external(blocks: Iterable[Array], table: TensorProto, path: Path) -> None:
    with path.open("wb") as stream:
        for block in blocks:
            stream.write(block.data)
    table.data_location = TensorProto.EXTERNAL
    for key, value in {"location": path.name, "offset": 0, "length": path.stat().st_size}.items():
        table.external_data.add(key=key, value=str(value))


def _value_info(tensor: TensorSpec) -> onnx.ValueInfoProto:
    width = f"{tensor.name}_items" if tensor.width == ANY_LENGTH else tensor.width
    return helper.make_tensor_value_info(tensor.name, _TYPES[tensor.type], ["rows", width])
