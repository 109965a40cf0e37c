"""The vectors that come from side tables. Encoded rows hold only their numbers in these files."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array, load_array


def raw_column(name: str) -> str:
    """Of those numbers, among the raw held-out rows."""
    return f"__vector_{name}__"


def save_vectors(etl: UPath, spec: TransformSpec, tables: Mapping[str, Array]) -> None:
    for name, table in tables.items():
        storage.make_folder((path := _path(etl, spec, name)).parent)
        with path.open("wb") as stream:
            np.save(stream, table)


def open_vectors(etl: UPath) -> dict[str, IndexedRows]:
    """Each stands for no rows yet. Its table is as it was read, and its scaling the transform's."""
    spec, opened = TransformSpec.load(etl / "transform"), {}
    for name in (name for name in spec.vectors if name in spec.joined):
        path = _path(etl, spec, name)
        try:
            is_local = storage.is_local(path)
            table = (
                load_array(Path(path.path)) if is_local else np.load(io.BytesIO(path.read_bytes()))
            )
        except (FileNotFoundError, ValueError, EOFError):
            raise UserError(f"{path} is missing or damaged. Delete etl/, and run again.") from None
        opened[name] = IndexedRows(table, np.empty(0, np.int32), spec.vectors[name].apply)
    return opened


def _path(etl: UPath, spec: TransformSpec, name: str) -> UPath:
    return etl / "vectors" / f"{[*spec.vectors].index(name)}.npy"
