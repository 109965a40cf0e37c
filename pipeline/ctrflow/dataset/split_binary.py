"""NVIDIA's split-binary layout: one headerless file for the labels, the numbers and each id."""

import numpy as np

from ctrflow import storage
from ctrflow.readers.sources import Source
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import Schema
from ctrflow.transform.inputs import Inputs
from ctrflow.transform.texts import Array

FOLDERS = {"train": "train", "valid": "test"}  # its `test` folder is what validation reads
LABELS, NUMBERS = "label.bin", "numerical.bin"


def is_split_binary(location: str) -> bool:
    with storage.reaching(location):
        return (storage.locate(location) / "train" / LABELS).is_file()


def id_file(index: int) -> str:
    return f"cat_{index}.bin"


def id_type(table_rows: int) -> "np.dtype[np.signedinteger]":
    return np.dtype("<i1" if table_rows <= 126 else "<i2" if table_rows <= 32_766 else "<i4")


class BinarySplit:
    """Reads the files where they lie. Ids are matched to columns by position."""

    def __init__(self, files: list[Source], schema: Schema, *, held_out: bool) -> None:
        for file in files:
            file.check_unchanged()
        self._files = {file.path.rpartition("/")[2]: file for file in files}
        self._schema, self._held_out = schema, held_out
        self.rows = self._files[LABELS].size

    def read(self, start: int, stop: int) -> Batch:
        schema = self._schema
        ids = np.empty((len(schema.sparse), stop - start), np.int32)
        for index, largest in enumerate(schema.model_size().values()):
            ids[index] = self._values(id_file(index), id_type(largest + 1), start, stop, 1)[:, 0]
        numbers = self._values(NUMBERS, np.dtype("<f2"), start, stop, len(schema.dense))
        labels = self._values(LABELS, np.dtype("i1"), start, stop, 1)[:, 0].astype(np.float32)
        inputs: Inputs = {"dense": numbers.astype(np.float32), "ids": np.ascontiguousarray(ids.T)}
        row_ids = np.arange(start, stop) if self._held_out else None
        return Batch(schema.places, inputs, {schema.label: labels}, row_ids=row_ids)

    def _values(
        self, name: str, kind: "np.dtype[np.generic]", start: int, stop: int, width: int
    ) -> Array:
        if not width or start == stop:
            return np.empty((stop - start, width), kind)
        path, row_bytes = storage.locate(self._files[name].path), kind.itemsize * width
        data = path.fs.cat_file(path.path, start * row_bytes, stop * row_bytes)
        return np.frombuffer(data, kind).reshape(stop - start, width)
