"""Copies of the encoded data for other trainers, as `etl.also_write` asks."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import progress, storage
from ctrflow.dataset import split_binary
from ctrflow.dataset.encoded import CHUNK_ROWS, Dataset
from ctrflow.dataset.loader import in_order
from ctrflow.errors import UserError

_HUGECTR_FILE_ROWS = 64 * CHUNK_ROWS


def write_split_binary(dataset: Dataset, encoded: UPath, final: UPath) -> None:
    schema, root = dataset.features, encoded / "split_binary"
    storage.write_json(root / "model_size.json", schema.model_size())
    types = [split_binary.id_type(largest + 1) for largest in schema.model_size().values()]
    names = [split_binary.LABELS, split_binary.NUMBERS]
    names += map(split_binary.id_file, range(len(types)))
    for split in split_binary.FOLDERS.keys() & dataset.splits:
        rows = dataset.open(encoded, split)
        folder = storage.make_folder(root / split_binary.FOLDERS[split])
        with ExitStack() as stack:
            files = [stack.enter_context((folder / name).open("wb")) for name in names]
            advance = stack.enter_context(progress.track(f"etl: split-binary {split}", rows.rows))
            for batch in in_order(rows, CHUNK_ROWS):
                for at in np.flatnonzero(np.abs(batch.dense).max(0) > np.finfo(np.float16).max):
                    raise UserError(
                        f"column {schema.dense[at]} is too large for split-binary's float16. Let "
                        "etl.dense take its log or standardise it."
                    )
                columns = [batch.labels[schema.label].astype("i1"), batch.dense.astype("<f2")]
                columns += [batch.ids[:, at].astype(kind) for at, kind in enumerate(types)]
                for file, values in zip(files, columns, strict=True):
                    file.write(values.tobytes())
                advance(len(batch))


def write_hugectr(dataset: Dataset, encoded: UPath, final: UPath) -> None:
    """`final` is where `encoded` will lie: HugeCTR's file lists hold whole paths."""
    schema, root = dataset.features, encoded / "hugectr"
    roles = {"labels": [schema.label], "conts": schema.dense, "cats": schema.single_valued}
    names = [name for columns in roles.values() for name in columns]
    layout = pa.schema(
        {name: pa.int64() if name in roles["cats"] else pa.float32() for name in names}
    )
    slots = [largest + 1 for largest in schema.model_size().values()]
    storage.write_json(root / "slot_size_array.json", {"slot_size_array": slots})
    for split in dataset.splits:
        rows, folder = dataset.open(encoded, split), storage.make_folder(root / split)
        files: dict[str, int] = {}
        for first in range(0, rows.rows, _HUGECTR_FILE_ROWS):
            name, end = f"part_{len(files)}.parquet", min(first + _HUGECTR_FILE_ROWS, rows.rows)
            with (folder / name).open("wb") as stream, pq.ParquetWriter(stream, layout) as writer:
                for start in range(first, end, CHUNK_ROWS):
                    batch = rows.read(start, min(start + CHUNK_ROWS, end))
                    columns = [batch.labels[schema.label], *batch.dense.T, *batch.ids.T]
                    writer.write(pa.record_batch(columns, layout))
            files[name] = end - first
        paths = [str(final / "hugectr" / split / name) for name in files]
        storage.write_text(folder / "_file_list.txt", "\n".join([str(len(paths)), *paths]) + "\n")
        metadata: storage.Json = {
            role: [{"col_name": name, "index": names.index(name)} for name in columns]
            for role, columns in roles.items()
        }
        stats = [{"file_name": name, "num_rows": count} for name, count in files.items()]
        storage.write_json(folder / "_metadata.json", {"file_stats": stats, **metadata})


WRITERS = {"split_binary": write_split_binary, "hugectr": write_hugectr}
