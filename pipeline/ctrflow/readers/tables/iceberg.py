"""An Iceberg table's snapshot, through `pyiceberg`, from its folder and without a catalog."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.conversions import from_bytes
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import DayTransform, IdentityTransform
from pyiceberg.types import DateType

from ctrflow import storage
from ctrflow.errors import UserError, listed, quoted
from ctrflow.readers.structs import columns_in
from ctrflow.readers.tables.paths import TablePath, metadata_files
from ctrflow.readers.tables.snapshot import DataFile, Snapshot
from ctrflow.transform.texts import Array

_MICROS = {"day": 86_400 * 10**6, "hour": 3_600 * 10**6}


class _Files(FsspecFileIO):
    """Opens files as ctrflow does. The table's paths are absolute, and it may be a copy."""

    def __init__(self, root: str) -> None:
        super().__init__({})
        self.root = self.written_at = root

    def moved(self, location: str) -> str:
        own, old = (re.sub("^file:/+", "/", path) for path in (location, self.written_at))
        old = old.rstrip("/") + "/"
        return f"{self.root}/{own.removeprefix(old)}" if own.startswith(old) else own

    def new_input(self, location: str) -> FsspecInputFile:
        return FsspecInputFile(own := self.moved(location), storage.locate(own).fs)


def load(path: TablePath) -> Snapshot:
    io = _Files(path.root)
    metadata = FromInputFile.table_metadata(io.new_input(path.metadata or _current(path.root)))
    io.written_at = metadata.location
    scan = DataScan(metadata, io, snapshot_id=_snapshot_id(metadata, path))
    # As in Spark, a branch has the table's schema, and a tag or a snapshot its own.
    is_branch = (ref := metadata.refs.get(path.version or "")) and ref.snapshot_ref_type == "branch"
    schema = metadata.schema() if is_branch else scan.projection()
    columns = columns_in(schema_to_pyarrow(schema))
    ids = {column.name: int(column.field.metadata[b"PARQUET:field_id"]) for column in columns}
    names = {number: name for name, number in ids.items()}
    specs = metadata.specs()

    def partition(file: manifest.DataFile) -> Iterator[tuple[str, str]]:
        for at, own in enumerate(specs[file.spec_id].fields):
            if own.source_id in names:
                is_column = isinstance(own.transform, IdentityTransform)
                text = _text(schema, own.source_id, file.partition[at], own.transform)
                yield names[own.source_id] if is_column else own.name, text

    def statistics(file: manifest.DataFile, name: str) -> tuple[Any, Any, int | None]:
        number, kind = ids[name], schema.find_type(ids[name])
        bounds = [(own or {}).get(number) for own in (file.lower_bounds, file.upper_bounds)]
        low, high = (None if own is None else _bound(kind, own) for own in bounds)
        for at, own in enumerate(specs[file.spec_id].fields if low is None else ()):
            micros = _MICROS.get(str(own.transform)) if own.source_id == number else None
            if micros and str(kind).startswith("timestamp") and file.partition[at] is not None:
                return file.partition[at] * micros, (file.partition[at] + 1) * micros - 1, 0
        return low, high, (file.null_value_counts or {}).get(number)

    read_deletes = cache(partial(_read_deletes, io))

    def deleted_rows(task: FileScanTask) -> Array:
        rows = [read_deletes(own)(task.file.file_path) for own in task.delete_files]
        return np.concatenate([np.empty(0, np.int64), *rows])

    files = []
    for task in scan.plan_files():
        if task.file.file_format != manifest.FileFormat.PARQUET:
            raise ValueError(f"{task.file.file_path} is not Parquet")
        files.append(
            DataFile(
                io.moved(task.file.file_path),
                dict(partition(task.file)),
                partial(statistics, task.file),
                partial(deleted_rows, task),
            )
        )
    snapshot = scan.snapshot()
    mapped = {name: own for name, own in _mapped(metadata.name_mapping() or ()) if own in names}
    return Snapshot(
        f"Iceberg snapshot {snapshot and snapshot.snapshot_id}",
        {column.name: column.field.type for column in columns},
        dict(ids),
        files,
        ids=ids | mapped if mapped else {},  # the mapping may have lost a column that was dropped
        defaults={
            name: _text(schema, number, default, IdentityTransform())
            for name, number in ids.items()
            if (default := schema.find_field(number).initial_default) is not None
        },
        day_partitions={
            own.name: names[own.source_id]
            for spec in specs.values()
            for own in spec.fields
            if isinstance(own.transform, DayTransform) and own.source_id in names
        },
    )


def _current(root: str) -> str:
    """The newest metadata file. A version hint is written after it, and so may lag."""
    by_number: dict[int, list[str]] = {}
    for name in metadata_files(storage.locate(root)):
        number = re.match(r"v?(\d+)[-.]", name)
        by_number.setdefault(int(number[1]) if number else -1, []).append(name)
    newest = by_number[max(by_number)]
    # A commit that lost a race leaves a twin, and so does a table that was dropped and made anew.
    for rivals in (newest, by_number.get(0, []), by_number.get(-1, []) + newest):
        if len(rivals) > 1:
            raise UserError(
                f"{root} has rival metadata files, {listed(rivals, 3)}, and only its catalog "
                f"knows the current one. Name that file, as in {root}/metadata/{newest[-1]}."
            )
    return f"{root}/metadata/{newest[0]}"


def _snapshot_id(metadata: TableMetadata, path: TablePath) -> int | None:
    if path.version is None:
        return None
    known = {name: ref.snapshot_id for name, ref in metadata.refs.items()}
    known |= {str(own.snapshot_id): own.snapshot_id for own in reversed(metadata.snapshots)}
    if path.version not in known:
        raise UserError(
            f"{path.root} has no tag, branch or snapshot {quoted(path.version)}. Name one of "
            f"{listed(known)}."
        )
    return known[path.version]


def _read_deletes(io: _Files, file: manifest.DataFile) -> Any:
    """A function from a data file's path to its deleted rows."""
    with io.new_input(file.file_path).open() as stream:
        content = stream.read()
    if file.file_format == manifest.FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(content))
        rows = {own.referenced_data_file: np.asarray(own.to_vector()) for own in vectors}
        return lambda path: rows.get(path, np.empty(0, np.int64))
    table = pq.ParquetFile(pa.BufferReader(content)).read(["file_path", "pos"])
    return lambda path: np.asarray(table["pos"].filter(pc.equal(table["file_path"], path)))


def _mapped(fields: Any, above: str = "") -> Iterator[tuple[str, int]]:
    for field in fields:
        for name in field.names if field.field_id is not None else ():
            yield above + name, field.field_id
            yield from _mapped(field.fields, f"{above}{name}.")


def _text(schema: Schema, number: int, value: Any, transform: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(transform.to_human_string(schema.find_type(number), value))


def _bound(kind: Any, stored: bytes) -> Any:
    if str(kind) == "long":  # it may have been an int when the file was written
        return int.from_bytes(stored, "little", signed=True)
    value: Any = from_bytes(kind, stored)
    if isinstance(kind, DateType):
        return str(np.datetime64(value, "D"))
    return value // 1000 if str(kind).endswith("_ns") else value
