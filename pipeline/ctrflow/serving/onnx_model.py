"""The ONNX model: torch traces the dense layers, and the lookups are added to its graph.

So the tables go from the model's files to the export chunk by chunk, and never through torch.
"""

import logging
import warnings
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.groups import TableGroup, groups_of
from ctrflow.models.building import Scores, saved_network
from ctrflow.models.plugins import naming_mistakes
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.signature import SCORE, TensorSpec, model_inputs
from ctrflow.transform.features import ANY_LENGTH, FeatureSpec
from ctrflow.transform.texts import Array

# ONNX Runtime has loaded these since 1.14, which is Triton 23.03.
OPSET, IR_VERSION = 18, 8
# One protobuf ends at 2 GB, and takes several copies to write. Larger tables get their own file.
LARGEST_INLINE_BYTES = 256 << 20
_TYPES = {"FP32": TensorProto.FLOAT, "INT64": TensorProto.INT64}


def write_onnx(saved: StoredModel, path: Path) -> None:
    """Write the file `path`; or a folder of that name, which holds the model and its tables."""
    schema, groups = saved.spec.features, groups_of(saved.spec)
    with naming_mistakes(saved.spec.architecture.name, saved.spec.signature, "cannot be exported"):
        model = _trace(saved)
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
        nodes = [*_lookups(graph, saved.spec, groups), *graph.node]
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
        scores: Tensor = self.scores(
            given.get("dense", empty), given.get("vectors", empty), given.get("ids")
        )
        return scores


def _trace(saved: StoredModel) -> onnx.ModelProto:
    widths = {"dense": len(saved.spec.features.dense), "vectors": sum(saved.spec.vector_widths)}
    examples = {name: torch.zeros(3, width) for name, width in widths.items() if width}
    scores = Scores(saved_network(saved.spec, saved.dense_weights()), saved.statistics())
    if scores.statistics:
        examples["ids"] = torch.zeros(3, len(saved.spec.features.single_valued), dtype=torch.int64)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        program = torch.onnx.export(
            _Traced(scores, list(examples)).eval(),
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


def _lookups(
    graph: onnx.GraphProto, spec: ModelSpec, groups: list[TableGroup]
) -> list[onnx.NodeProto]:
    """The nodes from the model's inputs to `vectors`."""
    nodes: list[onnx.NodeProto] = []
    order: list[int] = []
    looked_up, parts = [own for own in spec.features.specs if own.table], []
    for group in groups:
        lookups = _Lookups(graph, nodes, spec, group)
        held = (own for own in looked_up if own.table in group.tables)
        for features in (list(alike) for _, alike in groupby(held, type)):
            parts += features[0].onnx_vectors(lookups, features)
            order += map(looked_up.index, features)
    vectors = lookups.node("Concat", *parts, axis=1)
    if order != sorted(order):
        owners = np.repeat(order, np.array(spec.vector_widths)[order])
        lookups.node("Gather", vectors, lookups.constant(np.argsort(owners, kind="stable")), axis=1)
    nodes[-1].output[0] = "vectors"
    return nodes


class _Lookups:
    """The `OnnxGraph` of one group of tables."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        nodes: list[onnx.NodeProto],
        spec: ModelSpec,
        group: TableGroup,
    ) -> None:
        self._graph, self._nodes, self._group = graph, nodes, group
        self.width, self.places = group.width, spec.features.places
        self.pooling: str = spec.architecture.pooling

    def look_up(self, ids: str, features: Sequence[FeatureSpec]) -> str:
        offsets = self.constant([self._group.tables[str(own.table)].start for own in features])
        return self.node("Gather", _table_name(self._group), self.node("Add", ids, offsets))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"lookup_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: Array | list[int] | int) -> str:
        name = f"lookup_constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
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
