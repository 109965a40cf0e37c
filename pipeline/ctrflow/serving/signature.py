"""The tensors between the steps of an export. All follow from the schema and the transform."""

from dataclasses import dataclass

from ctrflow.schema.features import Schema
from ctrflow.transform.spec import ColumnType

ANY_LENGTH = -1


@dataclass(frozen=True)
class TensorSpec:
    name: str
    type: str  # Triton's name for it
    width: int  # the second dimension; the first is the rows


SCORE = TensorSpec("score", "FP32", 1)


def raw_inputs(inputs: dict[str, ColumnType]) -> list[TensorSpec]:
    return [
        TensorSpec(name, "FP32" if kind == "number" else "STRING", 1)
        for name, kind in inputs.items()
    ]


def model_inputs(schema: Schema) -> list[TensorSpec]:
    tensors = [
        TensorSpec("dense", "FP32", len(schema.dense)),
        TensorSpec("ids", "INT64", len(schema.single_valued)),
        *(TensorSpec(f"bag_{at}", "INT64", ANY_LENGTH) for at in range(len(schema.multi_valued))),
    ]
    return [tensor for tensor in tensors if tensor.width]
