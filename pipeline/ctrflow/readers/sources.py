"""Finding input files, pinning their versions, and opening them whatever their compression."""

import glob
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError, nearest
from ctrflow.readers.remote_files import open_remote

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

    def __str__(self) -> str:
        return storage.shown(self.path) + (f" ({self.member})" if self.member else "")

    @property
    def partition_values(self) -> dict[str, str]:
        """The columns that folders such as `date=2026-01-31` stand for."""
        pairs = [part.split("=", 1) for part in self.path.split("/")[:-1] if "=" in part]
        return {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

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
        if not info or (info["size"], _version(info)) != (self.size, self.version):
            raise UserError(
                f"{self} has changed since the run was planned. Wait until it is complete, "
                "then start the run again."
            )


def find_sources(patterns: list[str], setting: str) -> list[Source]:
    """The files behind paths, folders and globs, sorted and without repeats."""
    found: dict[str, Source] = {}
    for pattern in patterns:
        with storage.reaching(pattern):
            matches = list(_expand(pattern))
        if not matches:
            raise UserError(f"{setting}: {_why_nothing(pattern)}")
        found |= {source.path: source for source in matches}
    return [source for path in sorted(found) for source in _unpack(found[path])]


def pin_file(path: UPath) -> Source:
    """One file, taken as it is."""
    if not path.is_file():
        raise UserError(_why_nothing(str(path)))
    return _source(path, path.path)


def _expand(pattern: str) -> Iterator[Source]:
    path = storage.locate(pattern)
    files = path.fs
    files.invalidate_cache()
    if files.isfile(path.path):
        yield _source(path, path.path)
        return
    is_glob = glob.has_magic(path.path) and not files.exists(path.path)
    for root in storage.expand_glob(path) if is_glob else [path.path.rstrip("/")]:
        if files.isfile(root):
            is_marker = root.endswith(("/_SUCCESS", "_$folder$"))
            if not root.rpartition("/")[2].startswith(".") and not is_marker:
                yield _source(path, root)
            continue
        names = files.find(root)
        runs = tuple(_run_folders(names) - {f"{root}/"})
        for name in names:
            is_skipped = storage.is_hidden(name[len(root) :]) or name.startswith(runs)
            if not is_skipped and files.isfile(name):
                yield _source(path, name)


def _run_folders(names: list[str]) -> set[str]:
    """`--out` may lie among the logs."""
    planned, configured = (
        {name.removesuffix(file) for name in names if name.endswith(f"/{file}")}
        for file in ("plan.json", "config.yaml")
    )
    return planned & configured


def _source(anchor: UPath, name: str) -> Source:
    info = anchor.fs.info(name)
    full = name if storage.is_local(anchor) else anchor.fs.unstrip_protocol(name)
    return Source(full, info["size"], _version(info))


def _version(info: dict[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _unpack(source: Source) -> list[Source]:
    with source.open() as stream:
        head = stream.read(8)
        compression = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
        if compression != "zip":
            return [replace(source, compression=compression)]
        members = zipfile.ZipFile(stream).namelist()
    if "[Content_Types].xml" in members:
        raise UserError(f"{source} is an Excel workbook. Save the sheet as CSV.")
    return [
        replace(source, compression="zip", member=name)
        for name in sorted(members)
        if not name.endswith("/") and not storage.is_hidden(name)
    ]


def _why_nothing(pattern: str) -> str:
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
