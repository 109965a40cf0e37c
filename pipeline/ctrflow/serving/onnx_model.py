"""The ONNX model: torch traces the dense layers, and the lookups are added to its graph.

So the tables go from the model's files to the export chunk by chunk, and never through torch.
"""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.config.export import TableType
from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.embeddings.groups import groups_of
from ctrflow.models.building import Scores, saved_network
from ctrflow.models.contexts import Contexts
from ctrflow.models.items import Items
from ctrflow.models.layers import side_by_side
from ctrflow.models.narrow_statistics import NarrowStatistics
from ctrflow.models.network import Features
from ctrflow.models.plugins import naming_mistakes
from ctrflow.models.spec import ModelSpec
from ctrflow.models.target_statistics import TargetStatistics
from ctrflow.serving.onnx_lookups import FIRSTS, OWNERS, lookup_nodes
from ctrflow.serving.onnx_tables import add_tables
from ctrflow.serving.signature import TensorSpec, model_inputs, model_outputs, output_names
from ctrflow.transform.features import ANY_LENGTH
from ctrflow.transform.kinds.sequence import OnnxItems

# ONNX Runtime has loaded these since 1.14, which is Triton 23.03.
OPSET, IR_VERSION = 18, 8
# One protobuf ends at 2 GB, and takes several copies to write. Larger tables get their own file.
LARGEST_INLINE_BYTES = 256 << 20
_TYPES = {"FP32": TensorProto.FLOAT, "INT64": TensorProto.INT64}


def write_onnx(
    path: Path,
    saved: StoredModel,
    blend: Mapping[str, float],
    shared: list[str] | None,
    storage: TableType,
) -> None:
    """Write the file `path`; or a folder of that name, which holds the model and its tables.

    `shared` are the features of a ranking request's context, if the export takes such requests.
    """
    spec = saved.spec
    with naming_mistakes(spec.architecture.name, spec.signature, "cannot be exported"):
        model = _trace(saved, blend, shared, storage)
    graph, groups = model.graph, groups_of(spec)
    if sum(4 * group.rows * group.width for group in groups) > LARGEST_INLINE_BYTES:
        path.mkdir()
        folder, path = path, path / path.name
    else:
        folder = None
    for group in groups:
        add_tables(graph, saved, group, storage, folder)
    nodes = [*lookup_nodes(graph, spec, storage, shared), *graph.node]
    for part in (graph.node, graph.input, graph.output, graph.value_info, graph.metadata_props):
        del part[:]
    graph.node.extend(nodes)
    graph.input.extend(map(_value_info, model_inputs(spec.features, can_rank=shared is not None)))
    graph.output.extend(map(_value_info, model_outputs(spec.features, has_blend=bool(blend))))
    for entry in (*graph.node, *graph.initializer):
        entry.ClearField("metadata_props")  # stack traces, in a field that needs IR version 10
    model.ir_version = IR_VERSION
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path)


class _Traced(nn.Module):
    """Takes its inputs by position, and leaves out those without columns, as Triton must."""

    def __init__(
        self,
        spec: ModelSpec,
        scores: Scores,
        names: list[str],
        blend: Mapping[str, float],
        shared: list[str],
    ) -> None:
        super().__init__()
        self.scores, self.names, self.schema = scores, names, spec.features
        self.shared = frozenset(shared)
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
        contexts = Contexts(self.shared, given[FIRSTS], given[OWNERS]) if self.shared else None
        features = Features(signature, dense, given.get("vectors", empty), sequences, contexts)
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


def _trace(
    saved: StoredModel, blend: Mapping[str, float], shared: list[str] | None, storage: TableType
) -> onnx.ModelProto:
    held_in = TargetStatistics if storage == "fp32" else NarrowStatistics
    scores = Scores(saved_network(saved.spec, saved.dense_weights()), saved.statistics(), held_in)
    examples = _examples(saved.spec, needs_ids=bool(scores.statistics))
    if shared:
        examples |= {FIRSTS: torch.tensor([0, 2]), OWNERS: torch.tensor([0, 0, 1])}
    outputs = output_names(saved.spec.features, has_blend=bool(blend))
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about torch's own internals
        program = torch.onnx.export(
            _Traced(saved.spec, scores, list(examples), blend, shared or []).eval(),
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


def _value_info(tensor: TensorSpec) -> onnx.ValueInfoProto:
    width = f"{tensor.name}_items" if tensor.width == ANY_LENGTH else tensor.width
    return helper.make_tensor_value_info(tensor.name, _TYPES[tensor.type], ["rows", width])
