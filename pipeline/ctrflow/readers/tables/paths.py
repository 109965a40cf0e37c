"""Telling whether a path leads into a table. Airflow's sensor loads this, so it stays light."""

import glob
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError

ICEBERG_METADATA = re.compile(r"(v?\d+(-.+)?|[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")
_MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "schema/schema-0": "Paimon"}
_seen: ContextVar[dict[Any, Any] | None] = ContextVar("tables", default=None)
_T = TypeVar("_T")


@dataclass(frozen=True)
class TablePath:
    """`ROOT@VERSION/COLUMN=VALUE/...`"""

    root: str
    format: str
    version: str | None = None
    inside: tuple[str, ...] = ()
    metadata: str | None = None  # the file of an Iceberg table, if the path names one


@contextmanager
def steady_snapshots() -> Iterator[None]:
    """In the block, all paths into a table see one version of it, whatever is committed."""
    token = _seen.set({} if _seen.get() is None else _seen.get())
    try:
        yield
    finally:
        _seen.reset(token)


def once(key: Hashable, look: Callable[[], _T]) -> _T:
    """In a block of `steady_snapshots`, and otherwise each time."""
    if (seen := _seen.get()) is None:
        return look()
    if key not in seen:
        seen[key] = look()
    found: _T = seen[key]
    return found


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
    return once(str(folder), lambda: _format_of(folder))


def _format_of(folder: UPath) -> str | None:
    with suppress(PermissionError):  # the folders above the data may be closed to us
        for mark, kind in _MARKS.items():
            if (folder / mark).exists():
                return kind
        if (folder / "metadata").is_dir() and metadata_files(folder):
            return "Iceberg"
    return None


def format_among(names: list[str]) -> str | None:
    """Of a table among an archive's members."""
    for name in names:
        folder, _, own = f"/{name}".rpartition("/")
        if folder.endswith("/metadata") and ICEBERG_METADATA.fullmatch(own):
            return "Iceberg"
        for mark, kind in _MARKS.items():
            if f"/{mark}/" in f"/{name}/":
                return kind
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
