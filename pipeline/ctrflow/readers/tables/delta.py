"""A Delta Lake table's snapshot, through `deltalake`."""

import os
from datetime import date, datetime
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from ctrflow import storage
from ctrflow.errors import UserError, listed, quoted
from ctrflow.readers.structs import Path, columns_in, value_at
from ctrflow.readers.tables.paths import TablePath
from ctrflow.readers.tables.snapshot import DataFile, Snapshot
from ctrflow.transform.texts import Array

# Any other reader feature may change what a file's rows mean.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}


def load(path: TablePath) -> Snapshot:
    table = _open(path)
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - _KNOWN_FEATURES:
        raise UserError(
            f"{path.root} uses the Delta feature {listed(sorted(unknown))}, which ctrflow cannot "
            "read. Export the table to Parquet."
        )
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    stored: dict[Path, Path] = {(): ()}
    columns: dict[str, int | str] = {}
    in_statistics, types = {}, {}
    for column in columns_in(pa.schema(table.schema().to_arrow())):
        notes = (column.field.metadata or {}) if mode != "none" else {}
        own = notes.get(b"delta.columnMapping.physicalName", b"").decode() or column.field.name
        stored[column.path] = in_statistics[column.name] = (*stored[column.path[:-1]], own)
        types[column.name] = column.field.type
        columns[column.name] = (
            int(notes[b"delta.columnMapping.id"]) if mode == "id" else ".".join(stored[column.path])
        )

    def statistics(action: dict[str, Any], name: str) -> tuple[Any, Any, int | None]:
        if (own := value_at(action, ("partition", name))) is not None:
            return _comparable(own), _comparable(own), 0
        low, high, nulls = (
            value_at(action, (key, *in_statistics[name])) for key in ("min", "max", "null_count")
        )
        return _comparable(low), _comparable(high), nulls

    @cache
    def vectors() -> dict[str, Array]:
        found: dict[str, Array] = {}
        for batch in table.deletion_vectors() if "deletionVectors" in features else ():
            for uri, kept in zip(*pa.record_batch(batch).columns, strict=True):
                found[_plain(uri.as_py())] = np.flatnonzero(~np.asarray(kept.values))
        if lost := found.keys() - {_plain(a["path"], table.table_uri) for a in actions}:
            raise ValueError(f"it has a deletion vector for {min(lost)}, which it does not list")
        return found

    def deleted_rows(uri: str) -> Array:
        return vectors().get(_plain(uri, table.table_uri), np.empty(0, np.int64))

    actions = pa.table(table.get_add_actions(flatten=False)).to_pylist()
    partitioned_by = table.metadata().partition_columns
    files = [
        DataFile(
            storage.absolute(_plain(action["path"], path.root, is_encoded=False)),
            {name: _text(action["partition"][name]) for name in partitioned_by},
            partial(statistics, action),
            partial(deleted_rows, action["path"]),
        )
        for action in actions
    ]
    return Snapshot(f"Delta version {table.version()}", types, columns, files)


def _open(path: TablePath) -> DeltaTable:
    is_plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    table = DeltaTable(path.root, storage_options={"allow_http": "true"} if is_plain else None)
    if path.version is not None:
        number = path.version.removeprefix("v")
        if not number.isdecimal() or int(number) > table.version():
            raise UserError(
                f"{path.root} has no version {quoted(path.version)}. Name a number up to its "
                f"newest, as in {path.root}@{table.version()}."
            )
        table.load_as_version(int(number))
    return table


def _plain(uri: str, root: str = "", *, is_encoded: bool = True) -> str:
    """The log has URIs, relative to the root unless the table is a shallow clone."""
    path = unquote(uri)
    if ":/" not in uri and not uri.startswith("/"):
        path = f"{(unquote(root) if is_encoded else root).rstrip('/')}/{path}"
    return "/" + path.removeprefix("file:").lstrip("/") if path.startswith("file:") else path


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _comparable(value: Any) -> Any:
    if isinstance(value, datetime):
        return pa.scalar(value, pa.timestamp("us")).value
    return value.isoformat() if isinstance(value, date) else value
