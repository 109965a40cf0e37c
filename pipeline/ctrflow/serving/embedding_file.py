"""`ctrflow embeddings`: a column's values and their vectors, from an export, as Parquet."""

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import from_values
from ctrflow.embeddings.groups import groups_of
from ctrflow.errors import UserError, listed, nearest
from ctrflow.serving.onnx_tables import scales_name, table_name
from ctrflow.serving.predictor import Predictor
from ctrflow.transform.ids import UNKNOWN_ID
from ctrflow.transform.spec import Table
from ctrflow.transform.texts import Array

_GROUP_ROWS = 1 << 16


def write_embeddings(predictor: Predictor, column: str, output: UPath) -> int:
    """One row for each value that has an id of its own. Returns their count."""
    if output.suffix.lower() != ".parquet":
        raise UserError(f"-o {output}: end the name with .parquet.")
    table = _table_of(predictor, column)
    vocabulary = predictor.transform.vocabularies.get(table.name)
    first = UNKNOWN_ID + table.buckets if vocabulary else 0
    count = len(vocabulary.values) if vocabulary else table.rows
    if not count:
        raise UserError(
            f"No value of {column} has a vector of its own, since all are hashed or rare. See "
            "etl.min_count and hash_only."
        )
    group = next(own for own in groups_of(predictor.info.model) if table.name in own.tables)
    stored = _initializers(predictor, table_name(group), scales_name(group))
    schema = pa.schema({"value": pa.string(), "vector": pa.list_(pa.float32(), group.width)})
    with storage.replacing(output) as file, pq.ParquetWriter(file, schema) as writer:
        for start in range(0, count, _GROUP_ROWS):
            places = np.arange(start, min(start + _GROUP_ROWS, count))
            rows = group.tables[table.name].start + first + places
            vectors = stored[0][rows].astype(np.float32)
            for scales in stored[1:]:  # of int8
                vectors *= scales[rows]
            values = vocabulary.values.take(places) if vocabulary else places
            writer.write_table(pa.table([pa.array(values), from_values(vectors)], schema=schema))
    return count


def _table_of(predictor: Predictor, column: str) -> Table:
    tables = {
        feature.name: table
        for feature in predictor.features
        if feature.table and (table := predictor.transform.tables[feature.table]).kind != "bins"
    }
    if column not in tables:
        hint = nearest(column, tables) or f" It has {listed(tables, 20) or 'none'}."
        raise UserError(f"The model has no categorical column {column}.{hint}")
    return tables[column]


def _initializers(predictor: Predictor, *names: str) -> list[Array]:
    """Those of the names that the graph has. Tables in files of their own are mapped."""
    path = predictor.export.onnx
    graph = onnx.load(path / path.name if path.is_dir() else path, load_external_data=False).graph
    tensors, found = {tensor.name: tensor for tensor in graph.initializer}, list[Array]()
    for tensor in (tensors[name] for name in names if name in tensors):
        if where := {entry.key: entry.value for entry in tensor.external_data}:
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            found.append(np.memmap(path / where["location"], kind, "r", shape=(*tensor.dims,)))
        else:
            found.append(onnx.numpy_helper.to_array(tensor))
    return found
