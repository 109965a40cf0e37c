"""Telling whether a path leads into a table. Airflow's sensor loads this, so it stays light."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass

from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError

ICEBERG_METADATA = re.compile(r"[^./][^/]*\.metadata\.json(\.gz)?")
_MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "schema/schema-0": "Paimon"}


@dataclass(frozen=True)
class TablePath:
    """`ROOT@VERSION/COLUMN=VALUE/...`"""

    root: str
    format: str
    version: str | None = None
    inside: tuple[str, ...] = ()
    metadata: str | None = None  # the file of an Iceberg table, if the path names one


def table_path(pattern: str) -> TablePath | None:
    """None also for one file that is named outright, wherever it lies."""
    parts = storage.absolute(pattern).rstrip("/").split("/")
    for end in range(len(parts), 2 if "://" in pattern else 1, -1):
        root, inside, version = "/".join(parts[:end]), tuple(parts[end:]), None
        if "{date" in root:
            continue
        path = storage.locate(root)
        if "@" in parts[end - 1] and not path.exists():
            root, _, version = root.rpartition("@")
            path = storage.locate(root)
        if ICEBERG_METADATA.fullmatch(path.name) and path.parent.name == "metadata":
            return TablePath(str(path.parent.parent), "Iceberg", version, inside, root)
        if not inside and path.is_file():
            return None
        if (not glob.has_magic(path.name) or path.exists()) and (kind := format_of(path)):
            return TablePath(root, kind, version, inside)
    return None


def format_of(folder: UPath) -> str | None:
    with suppress(OSError):  # the folders above the data may be closed to us
        for mark, kind in _MARKS.items():
            if (folder / mark).exists():
                return kind
        if (folder / "metadata").is_dir() and metadata_files(folder):
            return "Iceberg"
    return None


def metadata_files(root: UPath) -> list[str]:
    names = (path.name for path in (root / "metadata").iterdir())
    return sorted(filter(ICEBERG_METADATA.fullmatch, names))


def has_data(pattern: str, zone: str | None = None) -> bool:
    """`storage.matches`, for which a table's log counts and not its folder."""
    with storage.reaching(pattern):
        storage.locate(pattern).fs.invalidate_cache()
        table = table_path(pattern)
    if table is None:
        return storage.matches(pattern)
    from ctrflow.readers.tables.selection import has_files

    return has_files(table, zone)


def missing_extra(table: TablePath) -> UserError:
    package = {"Delta": "deltalake", "Iceberg": "pyiceberg"}[table.format]
    return UserError(
        f"{storage.shown(table.root)} is a table in the {table.format} format, which needs "
        f"{package}. Run: pip install 'ctrflow[{table.format.lower()}]'"
    )
