"""The tensors between the steps of an export. All follow from the schema and the transform."""

from dataclasses import dataclass

from ctrflow.schema.features import Schema
from ctrflow.transform.features import ANY_LENGTH
from ctrflow.transform.spec import ColumnType


@dataclass(frozen=True)
class TensorSpec:
    name: str
    type: str  # Triton's name for it
    width: int  # the second dimension; the first is the rows
    is_optional: bool = False


SCORE = TensorSpec("score", "FP32", 1)


def raw_inputs(needed: dict[str, ColumnType], optional: dict[str, ColumnType]) -> list[TensorSpec]:
    return [
        TensorSpec(name, "FP32" if kind == "number" else "STRING", 1, name in optional)
        for name, kind in (needed | optional).items()
    ]


def model_inputs(schema: Schema) -> list[TensorSpec]:
    tensors = {}
    for feature in schema.specs:
        name, column = schema.places[feature.name]
        width = ANY_LENGTH if column is None else column + 1
        tensors[name] = TensorSpec(name, feature.tensor_type, width)
    return list(tensors.values())
