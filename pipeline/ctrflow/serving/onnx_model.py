"""The ONNX model: torch traces the dense layers, and the lookups are added to its graph.

So the tables go from the model's files to the export chunk by chunk, and never through torch.
"""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.embeddings.groups import TableGroup, groups_of
from ctrflow.models.building import Scores, saved_network
from ctrflow.models.items import Items
from ctrflow.models.layers import side_by_side
from ctrflow.models.network import Features
from ctrflow.models.plugins import naming_mistakes
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.signature import TensorSpec, model_inputs, model_outputs, output_names
from ctrflow.transform.features import ANY_LENGTH, FeatureSpec
from ctrflow.transform.kinds.sequence import OnnxItems, onnx_items
from ctrflow.transform.texts import Array

# ONNX Runtime has loaded these since 1.14, which is Triton 23.03.
OPSET, IR_VERSION = 18, 8
# One protobuf ends at 2 GB, and takes several copies to write. Larger tables get their own file.
LARGEST_INLINE_BYTES = 256 << 20
_TYPES = {"FP32": TensorProto.FLOAT, "INT64": TensorProto.INT64}


def write_onnx(saved: StoredModel, path: Path, blend: Mapping[str, float]) -> None:
    """Write the file `path`; or a folder of that name, which holds the model and its tables."""
    schema, groups = saved.spec.features, groups_of(saved.spec)
    with naming_mistakes(saved.spec.architecture.name, saved.spec.signature, "cannot be exported"):
        model = _trace(saved, blend)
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
    graph.output.extend(map(_value_info, model_outputs(schema, has_blend=bool(blend))))
    for entry in (*graph.node, *graph.initializer):
        entry.ClearField("metadata_props")  # stack traces, in a field that needs IR version 10
    model.ir_version = IR_VERSION
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path)


class _Traced(nn.Module):
    """Takes its inputs by position, and leaves out those without columns, as Triton must."""

    def __init__(
        self, spec: ModelSpec, scores: Scores, names: list[str], blend: Mapping[str, float]
    ) -> None:
        super().__init__()
        self.scores, self.names, self.schema = scores, names, spec.features
        self.blend = [(spec.features.label if k == MAIN else k, v) for k, v in blend.items()]
        self.outputs = list(output_names(spec.features, has_blend=bool(blend)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given, empty = dict(zip(self.names, inputs, strict=True)), inputs[0][:, :0]
        signature, places = self.scores.network.signature, self.schema.places
        parts = [given[places[name].input] for name in signature.content_vectors]
        parts += [given["dense"]] if "dense" in given else []
        sequences = {}
        for name, shape in signature.sequences.items():
            tensors = {part: given[f"{places[name].input}_{part}"] for part in OnnxItems._fields}
            sequences[name] = Items.of(**tensors, targets=given["ids"][:, places[shape.of].column])
        dense = side_by_side(*parts) if parts else empty
        features = Features(signature, dense, given.get("vectors", empty), sequences)
        scores = self.scores(features, given.get("ids"))
        if self.blend:
            scores[BLEND] = sum(factor * scores[name] for name, factor in self.blend)
        return tuple(scores[name] for name in self.outputs)


def _examples(spec: ModelSpec, *, needs_ids: bool) -> dict[str, Tensor]:
    """Of 3 rows. Each first dimension is traced as free, so none has the size 1."""
    schema = spec.features
    widths = {"dense": len(schema.dense), "vectors": sum(spec.vector_widths)}
    widths |= {schema.places[name].input: length for name, length in schema.vectors.items()}
    examples = {name: torch.zeros(3, width) for name, width in widths.items() if width}
    if needs_ids or spec.architecture.unpooled:
        examples["ids"] = torch.zeros(3, len(schema.single_valued), dtype=torch.int64)
    for name, shape in spec.signature.sequences.items():
        owners = torch.tensor([0, 0, 1, 1, 2])
        items = torch.zeros(5, shape.width), torch.ones_like(owners), owners, torch.arange(2)
        names = (f"{schema.places[name].input}_{part}" for part in OnnxItems._fields)
        examples |= zip(names, items, strict=True)
    return examples


def _trace(saved: StoredModel, blend: Mapping[str, float]) -> onnx.ModelProto:
    scores = Scores(saved_network(saved.spec, saved.dense_weights()), saved.statistics())
    examples = _examples(saved.spec, needs_ids=bool(scores.statistics))
    outputs = output_names(saved.spec.features, has_blend=bool(blend))
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        program = torch.onnx.export(
            _Traced(saved.spec, scores, list(examples), blend).eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=list(outputs.values()),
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
    """The nodes from the model's inputs to `vectors`, and to the unpooled sequences' tensors."""
    nodes: list[onnx.NodeProto] = []
    order: list[int] = []
    with_tables, parts = [own for own in spec.features.specs if own.table], []
    looked_up, unpooled = with_tables[: len(spec.pooled)], with_tables[len(spec.pooled) :]
    for group in groups:
        lookups = _Lookups(graph, nodes, spec, group)
        for own in (own for own in unpooled if own.table in group.tables):
            for part, tensor in onnx_items(lookups, own)._asdict().items():
                name = f"{lookups.places[own.name].input}_{part}"
                nodes.append(helper.make_node("Identity", [tensor], [name]))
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
