"""The columns that `predict --keep` carries from its input to its output."""

from collections.abc import Iterator

import pyarrow as pa

from ctrflow.arrays import plain_text
from ctrflow.readers.batch_stream import BLOCK_ROWS
from ctrflow.readers.layout import InputFile, ReadSpec, match_columns
from ctrflow.readers.parquet import columns_of, open_parquet, read_columns
from ctrflow.readers.reader import inspect_source, read_strictly
from ctrflow.transform.spec import ColumnType

_BLOCK_BYTES = 8 << 20


def read_carried(
    files: list[InputFile], names: list[str], spec: ReadSpec
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """In a pass of their own, since the model's reading changes numbers and missing markers."""
    options = spec.options.model_copy(update={"missing": []})
    columns: dict[str, ColumnType] = dict.fromkeys(names, "text")
    as_text = ReadSpec(columns, options, separators=spec.lists, unneeded=spec.unneeded)
    filled = [file for file in files if file.layout.format != "empty"]
    if schema := _shared_types(filled, as_text):
        return schema, _typed(filled, as_text, schema)
    inspected = [inspect_source(file.source, as_text) for file in filled]
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    return schema, (
        pa.record_batch([plain_text(block.rows[name]) for name in names], schema)
        for block in read_strictly(inspected, as_text, _BLOCK_BYTES)
    )


def _shared_types(files: list[InputFile], spec: ReadSpec) -> pa.Schema | None:
    """If all files are Parquet, and have the columns with the same types."""
    schemas = set()
    for file in files:
        if file.layout.format != "parquet":
            return None
        positions, from_path = match_columns(file.layout.header, spec, file.source)
        if from_path:
            return None
        with open_parquet(file.source) as parquet:
            types = [column.field.type for column in columns_of(parquet, file.source)]
        schemas.add(pa.schema({name: types[at] for name, at in positions.items()}))
    return schemas.pop() if len(schemas) == 1 else None


def _typed(files: list[InputFile], spec: ReadSpec, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for file in files:
        positions, _ = match_columns(file.layout.header, spec, file.source)
        keys = {name: file.layout.header[at] for name, at in positions.items()}
        for raw, _, _ in read_columns(file.source, keys, BLOCK_ROWS):
            yield pa.record_batch(list(raw.values()), schema)
