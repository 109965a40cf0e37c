"""The tensors between the steps of an export. All follow from the schema and the transform."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ctrflow.config.outcomes import BLEND
from ctrflow.schema.features import Schema
from ctrflow.transform.features import ANY_LENGTH
from ctrflow.transform.ranking import REPEATS
from ctrflow.transform.spec import ColumnType


@dataclass(frozen=True)
class TensorSpec:
    name: str
    type: str  # Triton's name for it
    width: int  # the second dimension; the first is the rows
    is_optional: bool = False
    is_by_row: bool = False  # in a model without batching, whose other tensors are flat


SCORE = TensorSpec("score", "FP32", 1)


def raw_inputs(
    needed: dict[str, ColumnType], optional: dict[str, ColumnType], vectors: Mapping[str, int]
) -> list[TensorSpec]:
    return [
        TensorSpec(
            name,
            "FP32" if kind in ("number", "vector") else "STRING",
            vectors.get(name, 1),
            name in optional,
        )
        for name, kind in (needed | optional).items()
    ]


def output_names(schema: Schema, *, has_blend: bool) -> dict[str, str]:
    """By task, and then the blend's."""
    others = [*(own.name for own in schema.outcomes), *([BLEND] if has_blend else [])]
    return {schema.label: SCORE.name} | {name: f"{SCORE.name}_{name}" for name in others}


def model_outputs(schema: Schema, *, has_blend: bool) -> list[TensorSpec]:
    return [replace(SCORE, name=own) for own in output_names(schema, has_blend=has_blend).values()]


def model_inputs(schema: Schema, *, can_rank: bool) -> list[TensorSpec]:
    tensors = {}
    for feature in schema.specs:
        name, column = schema.places[feature.name]
        width = schema.vectors.get(feature.name, ANY_LENGTH) if column is None else column + 1
        tensors[name] = TensorSpec(name, feature.tensor_type, width)
    return [*tensors.values(), *([TensorSpec(REPEATS, "INT64", 1)] if can_rank else [])]
