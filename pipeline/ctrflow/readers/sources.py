"""Finding input files, pinning their versions, and opening them whatever their compression."""

import glob
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError, nearest
from ctrflow.readers import markers
from ctrflow.readers.remote_files import open_remote
from ctrflow.readers.tables.parts import TablePart
from ctrflow.readers.tables.paths import TablePath, format_among, format_of, table_path

_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}
_MAGIC |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
# A tag of the content comes first, since an object store's times may have whole seconds.
_CONTENT_TAGS = ("ETag", "etag", "generation")
_VERSION_KEYS = (*_CONTENT_TAGS, "mtime", "LastModified", "updated", "created")


@dataclass(frozen=True)
class Source:
    path: str
    size: int
    version: str
    compression: str | None = None
    member: str | None = None  # the file inside a zip archive
    part: TablePart | None = None  # if a table's log names the file

    def __str__(self) -> str:
        return storage.shown(self.path) + (f" ({self.member})" if self.member else "")

    @property
    def partition_values(self) -> dict[str, str]:
        """The columns that folders such as `date=2026-01-31` stand for.

        A table's file stands for all of the table's columns, since some may be newer than it.
        """
        if self.part:
            structs = {name.rpartition(".")[0] for name in self.part.columns}
            return {n: "" for n in self.part.columns if n not in structs} | self.part.constants
        pairs = [part.split("=", 1) for part in self.path.split("/")[:-1] if "=" in part]
        return {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

    @property
    def rows_asked(self) -> tuple[object, ...]:
        """What tells two uses of one file apart, as when a table's file holds several days."""
        return self.part.where if self.part else ()

    @property
    def has_content_tag(self) -> bool:
        """Whether `version` changes with every change of the content, as no time does."""
        path = storage.locate(self.path)
        return not storage.is_local(path) and any(map(path.fs.info(path.path).get, _CONTENT_TAGS))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes. A damaged archive is an error when the reader gets there."""
        try:
            with ExitStack() as stack:
                path = storage.locate(self.path)
                stream: Any = stack.enter_context(
                    path.open("rb")
                    if storage.is_local(path)
                    else open_remote(path, in_small_steps=bool(self.compression))
                )
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self.member))
                elif self.compression:
                    stream = pa.CompressedInputStream(stream, self.compression)
                yield stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise _unreadable(str(self), error) from error

    def check_unchanged(self) -> None:
        path = storage.locate(self.path)
        path.fs.invalidate_cache()
        info = path.fs.info(path.path) if path.exists() else None
        if not info or (info["size"], _version(info, self.part)) != (self.size, self.version):
            raise UserError(
                f"{self} has changed since the run was planned. Wait until it is complete, "
                "then start the run again."
            )


def find_sources(patterns: list[str], setting: str, zone: str | None = None) -> list[Source]:
    """The files behind paths, folders, globs and tables, sorted and without repeats."""
    found: dict[tuple[str, str], Source] = {}
    for pattern in patterns:
        with storage.reaching(pattern):
            matches = list(_expand(pattern, zone))
        if not matches:
            raise UserError(f"{setting}: {_why_nothing(pattern)}")
        found |= {(source.path, str(source.rows_asked)): source for source in matches}
    # Where a table's file is asked for whole, that includes any of its days.
    kept = [found[key] for key in sorted(found) if key[1] == "()" or (key[0], "()") not in found]
    return [own for source in kept for own in ([source] if source.part else _unpack(source))]


def pin_file(path: UPath) -> Source:
    """One file, taken as it is."""
    if not path.is_file():
        raise UserError(_why_nothing(str(path)))
    return _source(path, path.path)


def _expand(pattern: str, zone: str | None) -> Iterator[Source]:
    path = storage.locate(pattern)
    files = path.fs
    files.invalidate_cache()
    if table := table_path(pattern):
        yield from _of_table(table, zone)
        return
    if files.isfile(path.path):
        yield _source(path, path.path)
        return

    @cache
    def table_around(folder: str) -> TablePath | None:
        """Below the path's own folders, which `table_path` has looked at."""
        if f"{path.path}/".startswith(f"{folder}/"):
            return None
        url = _url(path, folder)
        if outer := table_around(folder.rpartition("/")[0]):
            return outer
        kind = format_of(storage.locate(url))
        return TablePath(url, kind) if kind else None

    is_glob = glob.has_magic(path.path) and not files.exists(path.path)
    roots = storage.expand_glob(path) if is_glob else [path.path]
    skipped = {root for root in roots if is_glob and not markers.is_data(root, path.path)}
    markers.warn_of_skipped(sorted(skipped), path.path)
    names, folders = set(), set()
    for root in sorted({root.rstrip("/") for root in roots if root not in skipped}):
        if files.isfile(root):
            names |= set() if markers.is_marker(root) else {root}
        else:
            folders.add(root)
            below = files.find(root)
            runs = tuple(_run_folders(below) - {f"{root}/"})
            shown = (name for name in below if not storage.is_hidden(name[len(root) :]))
            names |= {name for name in shown if not name.startswith(runs) and files.isfile(name)}
    tables = {name: table_around(name.rpartition("/")[0]) for name in sorted(names)}
    loose = [name for name, table in tables.items() if not table]
    for name in set(loose) - markers.uncommitted(files, loose):
        yield _source(path, name)
    for table in dict.fromkeys(filter(None, tables.values())):
        is_whole = storage.locate(table.root).path in folders or not is_glob
        for source in _of_table(table, zone):
            if is_whole or storage.locate(source.path).path in names:
                yield source


def _of_table(table: TablePath, zone: str | None) -> Iterator[Source]:
    from ctrflow.readers.tables.selection import select

    for name, part in select(table, zone).items():
        path = storage.locate(name)
        try:
            info = path.fs.info(path.path)
        except FileNotFoundError:
            raise UserError(
                f"{storage.shown(name)} is gone, though {part.snapshot} of {table.root} lists it. "
                "If old files were vacuumed or expired, name a newer version."
            ) from None
        yield Source(_url(path, path.path), info["size"], _version(info, part), part=part)


def _run_folders(names: list[str]) -> set[str]:
    """`--out` may lie among the logs."""
    planned, configured = (
        {name.removesuffix(file) for name in names if name.endswith(f"/{file}")}
        for file in ("plan.json", "config.yaml")
    )
    return planned & configured


def _source(anchor: UPath, name: str) -> Source:
    info = anchor.fs.info(name)
    return Source(_url(anchor, name), info["size"], _version(info))


def _url(anchor: UPath, name: str) -> str:
    return name if storage.is_local(anchor) else str(anchor.fs.unstrip_protocol(name))


def _version(info: dict[str, Any], part: TablePart | None = None) -> str:
    own = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return f"{own} {part.digest}" if part else own


def _unpack(source: Source) -> list[Source]:
    with source.open() as stream:
        head = stream.read(8)
        compression = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
        if compression != "zip":
            return [replace(source, compression=compression)]
        members = zipfile.ZipFile(stream).namelist()
    if "[Content_Types].xml" in members:
        raise UserError(f"{source} is an Excel workbook. Save the sheet as CSV.")
    if kind := format_among(members):
        raise UserError(
            f"{source} holds a table in the {kind} format, whose files may include replaced rows. "
            "Unpack it, and name the table's folder."
        )
    return [
        replace(source, compression="zip", member=name)
        for name in sorted(members)
        if not name.endswith("/") and not storage.is_hidden(name)
    ]


def _why_nothing(pattern: str) -> str:
    if table := table_path(pattern):
        asked = f" for {'/'.join(table.inside)}" if table.inside else ""
        return f"the {table.format} table {table.root} has no rows{asked}. Fix the path."
    path = storage.locate(pattern)
    if path.is_dir():
        return f"the folder {pattern} holds no files. Put the logs there, or fix the path."
    if glob.has_magic(pattern):
        return f"no file matches {pattern}. Fix the pattern."
    remedy = " Fix the path."
    if path.parent.parent.name == "data":  # where the recipes look
        remedy = " Fix the path, or see `ctrflow fetch` for public sets."
    siblings = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
    return f"{pattern} does not exist.{nearest(path.name, siblings) or remedy}"


def _unreadable(name: str, error: Exception) -> UserError:
    remedy = "If it is truncated or damaged, copy it again."
    if isinstance(error, PermissionError):
        remedy = "Check its permissions."
    return UserError(f"{name} cannot be read: {error}. {remedy}")
