"""The ONNX model: torch traces the dense layers, and the lookups are added to its graph.

So the tables go from the model's files to the export chunk by chunk, and never through torch.
"""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ctrflow.config.schema import Schema
from ctrflow.models.files import SavedModel
from ctrflow.models.networks import Scores, saved_network
from ctrflow.serving.signature import ANY_LENGTH, SCORE, TensorSpec, model_inputs

# ONNX Runtime has loaded these since 1.14, which is Triton 23.03.
OPSET, IR_VERSION = 18, 8
# One protobuf ends at 2 GB, and takes several copies to write. Larger tables get their own file.
LARGEST_INLINE_BYTES = 256 << 20
_TYPES = {"FP32": TensorProto.FLOAT, "INT64": TensorProto.INT64}


def write_onnx(saved: SavedModel, path: Path) -> None:
    """Write the file `path`; or a folder of that name, which holds the model and its tables."""
    schema, width = saved.spec.features, saved.spec.architecture.embedding_dim
    model = _trace(saved)
    graph = model.graph
    if schema.sparse:
        table = graph.initializer.add(name="table", data_type=TensorProto.FLOAT)
        table.dims.extend([sum(schema.tables.values()), width])
        if 4 * table.dims[0] * width <= LARGEST_INLINE_BYTES:
            table.raw_data = b"".join(chunk.data for chunk in saved.table_chunks())
        else:
            path.mkdir()
            _write_external(saved, table, path / "tables.bin")
            path /= path.name
        nodes = [*_Lookups(graph, schema).nodes, *graph.node]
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

    def __init__(self, scores: Scores, width: int) -> None:
        super().__init__()
        self.scores, self.width = scores, width

    def forward(self, *inputs: Tensor) -> Tensor:
        first, last = inputs[0], inputs[-1]
        dense = first if first.ndim == 2 else first.new_zeros(first.shape[0], 0)
        vectors = last if last.ndim == 3 else last.new_zeros(last.shape[0], 0, self.width)
        scores: Tensor = self.scores(dense, vectors)
        return scores


def _trace(saved: SavedModel) -> onnx.ModelProto:
    schema, width = saved.spec.features, saved.spec.architecture.embedding_dim
    shapes = {"dense": (3, len(schema.dense)), "vectors": (3, len(schema.sparse), width)}
    examples = {name: torch.zeros(shape) for name, shape in shapes.items() if shape[1]}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        program = torch.onnx.export(
            _Traced(Scores(saved_network(saved), saved.spec), width).eval(),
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

    def __init__(self, graph: onnx.GraphProto, schema: Schema) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        offsets, singles = schema.feature_offsets(), len(schema.single_valued)
        parts = [self._gather("ids", offsets[:singles])] if singles else []
        parts += [self._mean(f"bag_{at}", offset) for at, offset in enumerate(offsets[singles:])]
        self.nodes.append(helper.make_node("Concat", parts, ["vectors"], axis=1))

    def _gather(self, ids: str, offsets: list[int]) -> str:
        return self._node("Gather", "table", self._node("Add", ids, self._integers(offsets)))

    def _mean(self, bag: str, offset: int) -> str:
        is_item = self._node(
            "Cast", self._node("Greater", bag, self._integers([0])), to=_TYPES["FP32"]
        )
        mask = self._node("Unsqueeze", is_item, self._integers([2]))
        items, over_items = (
            self._node("Mul", self._gather(bag, [offset]), mask),
            self._integers([1]),
        )
        sums, counts = (self._node("ReduceSum", values, over_items) for values in (items, mask))
        return self._node("Div", sums, counts)

    def _node(self, operator: str, *inputs: str, to: int | None = None) -> str:
        output = f"lookup_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], to=to))
        return output

    def _integers(self, values: list[int]) -> str:
        name = f"lookup_constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name


def _write_external(saved: SavedModel, table: TensorProto, path: Path) -> None:
    with path.open("wb") as stream:
        for chunk in saved.table_chunks():
            stream.write(chunk.data)
    table.data_location = TensorProto.EXTERNAL
    for key, value in {"location": path.name, "offset": 0, "length": path.stat().st_size}.items():
        table.external_data.add(key=key, value=str(value))


def _value_info(tensor: TensorSpec) -> onnx.ValueInfoProto:
    width = f"{tensor.name}_items" if tensor.width == ANY_LENGTH else tensor.width
    return helper.make_tensor_value_info(tensor.name, _TYPES[tensor.type], ["rows", width])
