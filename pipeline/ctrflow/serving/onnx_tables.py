"""The embedding tables as initializers of the ONNX model, written block by block."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.config.export import TableType
from ctrflow.embeddings.groups import TableGroup
from ctrflow.transform.texts import Array

_LARGEST_INT8 = 127


def table_name(group: TableGroup) -> str:
    return f"tables_{group.width}"


def scales_name(group: TableGroup) -> str:
    return f"scales_{group.width}"


def add_tables(
    graph: onnx.GraphProto,
    saved: StoredModel,
    group: TableGroup,
    storage: TableType,
    folder: Path | None,
) -> None:
    """With a `folder`, their data goes into files of its own there."""

    def add(name: str, kind: int, width: int, convert: Callable[[Array], Array]) -> None:
        table = graph.initializer.add(name=name, data_type=kind, dims=[group.rows, width])
        blocks = (convert(block).data for block in saved.rows_of(group.tables))
        if folder is None:
            table.raw_data = b"".join(blocks)
            return
        with (path := folder / f"{name}.bin").open("wb") as stream:
            stream.writelines(blocks)
        table.data_location = TensorProto.EXTERNAL
        for key, value in {
            "location": path.name,
            "offset": 0,
            "length": path.stat().st_size,
        }.items():
            table.external_data.add(key=key, value=str(value))

    if storage == "int8":
        add(table_name(group), TensorProto.INT8, group.width, _quantised)
        add(scales_name(group), TensorProto.FLOAT, 1, _scales)
    elif storage == "fp16":
        add(table_name(group), TensorProto.FLOAT16, group.width, lambda own: own.astype(np.float16))
    else:
        add(table_name(group), TensorProto.FLOAT, group.width, np.asarray)


def _scales(rows: Array) -> Array:
    """Symmetric, so that a weight of 0 stays 0."""
    largest: Array = np.abs(rows).max(1, keepdims=True)
    return np.where(largest > 1e-30, largest / np.float32(_LARGEST_INT8), np.float32(1))


def _quantised(rows: Array) -> Array:
    rounded: Array = np.rint(rows / _scales(rows))
    return rounded.astype(np.int8)
