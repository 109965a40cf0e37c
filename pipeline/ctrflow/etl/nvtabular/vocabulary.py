"""Reading the vocabularies of a saved NVTabular workflow. Its pickle is never opened."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow import storage
from ctrflow.arrays import to_numpy, whole
from ctrflow.config import EtlConfig
from ctrflow.errors import UserError
from ctrflow.etl.counting import COUNTS
from ctrflow.readers.canonical import canonical_values
from ctrflow.readers.parquet import open_parquet
from ctrflow.readers.sources import Source, find_sources
from ctrflow.readers.typed_values import as_text, plain
from ctrflow.transform.ids import UNKNOWN_ID
from ctrflow.transform.texts import Array
from ctrflow.transform.values import PADDING


@dataclass(frozen=True)
class Imported:
    entries: pa.RecordBatch  # values and counts, in the order of their ids
    buckets: int


def find_vocabulary(etl: EtlConfig, table: str, workflow: str) -> list[Source]:
    name, folder = "_".join(etl.shared.get(table, [table])), storage.locate(workflow)
    if (folder / "categories").is_dir():
        folder /= "categories"
    if not (path := folder / f"unique.{name}.parquet").exists():
        raise UserError(
            f"etl.vocabulary_from: {path} does not exist. Give a workflow that NVTabular 23.08 "
            f"saved, or fit this column here with etl.columns.{table}.vocabulary_from: null."
        )
    return find_sources([str(path)], "etl.vocabulary_from")


def read_vocabulary(files: list[Source], *, is_canonical: bool = False) -> Imported:
    """The ids between the missing one and the first value's are the hash buckets."""
    parts = sorted((part for part in map(_read, files) if len(part)), key=lambda p: _ids(p)[0])
    first_id = next_id = int(_ids(parts[0])[0]) if parts else UNKNOWN_ID + 1
    entries = [pa.RecordBatch.from_pylist([], COUNTS)]
    for part in parts:
        names = [name for name in part.column_names if not name.startswith("__index")]
        is_plain = names[1:] in ([], [f"{names[0]}_size"]) and first_id > UNKNOWN_ID
        if not is_plain or not np.array_equal(_ids(part), np.arange(next_id, next_id + len(part))):
            raise UserError(
                f"{files[0]} does not hold one column's values with consecutive ids from 3 or "
                "more. Give a workflow of NVTabular 23.08, and no combo encoding."
            )
        values = as_text(plain(whole(part[names[0]]), is_canonical=is_canonical))
        values = pc.ascii_trim(values.fill_null(""), PADDING)
        values = canonical_values(values) if is_canonical else values
        counts = whole(part[names[1]]) if names[1:] else np.zeros(len(part), np.int64)
        entries.append(pa.record_batch([values, counts], COUNTS))
        next_id += len(part)
    return Imported(pa.concat_batches(entries), buckets=first_id - UNKNOWN_ID)


def _read(file: Source) -> pa.Table:
    with open_parquet(file) as parquet:
        return parquet.read()


def _ids(part: pa.Table) -> Array:
    """The ids are the pandas index, which Parquet holds as a range or as a column."""
    (index,) = (part.schema.pandas_metadata or {}).get("index_columns") or [{"start": 0, "step": 1}]
    if isinstance(index, str):
        return to_numpy(part[index])
    return np.arange(len(part)) * int(index["step"]) + int(index["start"])
