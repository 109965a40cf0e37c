"""Paths, local or any fsspec URL, and the small versioned JSON files that ctrflow keeps."""

import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

from upath import UPath

from ctrflow.errors import NewerFormatError, StageError, UserError

Json = dict[str, Any]

_EXTRA_FOR_PROTOCOL = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_fences: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("fences", default=())


def home() -> Path:
    """Where ctrflow keeps what belongs to no single run."""
    return Path(os.environ.get("CTRFLOW_HOME") or "~/.ctrflow").expanduser().absolute()


def cache() -> Path:
    """Where `make` builds the side environments."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("CTRFLOW_CACHE") or shared / "ctrflow")


def absolute(location: str | os.PathLike[str], base: Path | None = None) -> str:
    """A URL as it is, and a local path made absolute against `base` or the working folder."""
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        return text
    return os.path.abspath((base or Path.cwd()) / os.path.expanduser(text))


def locate(location: str | os.PathLike[str]) -> UPath:
    text = absolute(location)
    try:
        path = UPath(text)
        _ = path.fs
    except ImportError as error:
        package = _EXTRA_FOR_PROTOCOL.get(text.partition("://")[0])
        remedy = f"Run: pip install {package}" if package else str(error)
        raise UserError(f"{text} needs a package that is not installed. {remedy}") from error
    except ValueError as error:
        raise UserError(f"{text} is not a path or an fsspec URL: {error}") from error
    return path


@contextmanager
def reaching(path: UPath | str) -> Iterator[None]:
    """Around the first use of a path. The clients of object stores raise errors of their own."""
    try:
        yield
    except (UserError, StageError):
        raise
    except Exception as error:
        if "://" not in str(path) and not isinstance(error, OSError):
            raise
        raise UserError(
            f"{path} cannot be reached: {error}. Check the path, its permissions and, for an "
            "object store, the credentials in the environment."
        ) from error


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file")


def shown(path: UPath | str) -> str:
    """A path for the console: relative where it lies below the working folder."""
    return str(path).removeprefix(os.getcwd().rstrip("/") + "/")


def files_under(folder: UPath) -> dict[str, int]:
    """The size of every file below a folder, by relative path."""
    folder.fs.invalidate_cache()
    found = folder.fs.find(folder.path, detail=True)
    start = len(folder.path.rstrip("/")) + 1
    return {
        name[start:]: info["size"]
        for name, info in sorted(found.items())
        if name[start:] and not _is_folder_marker(name)
    }


def is_hidden(relative: str) -> bool:
    """Whether a file in a folder of logs holds no rows: a marker, a checksum or a note."""
    *_, name = parts = relative.split("/")
    is_note = re.fullmatch(r"(?i)(readme|licen[cs]e)(\.(txt|md))?", name) is not None
    is_note |= name.endswith("manifest")  # Redshift's list of the parts
    # As in Spark, a partition such as `_day=1` is not hidden.
    is_marked = any(p.startswith(".") or (p.startswith("_") and "=" not in p) for p in parts)
    is_unfinished = name.endswith(("._COPYING_", ".crc", ".tmp", ".inprogress"))
    return is_note or is_marked or is_unfinished or _is_folder_marker(relative)


def _is_folder_marker(name: str) -> bool:
    """The empty object that stands for a folder, as S3's console or Hadoop writes it."""
    return name.endswith(("/", "_$folder$"))


def expand_glob(pattern: UPath) -> list[str]:
    # The folders that exist are taken literally: a project may lie in a folder called `ads[eu]`.
    base = next((parent for parent in pattern.parents if parent.is_dir()), pattern.parents[-1])
    root = base.path.rstrip("/")
    if is_local(pattern):
        return glob.glob(glob.escape(root) + pattern.path[len(root) :], recursive=True)
    return list(pattern.fs.glob(pattern.path))


def matches(pattern: str) -> bool:
    """Whether a path, a folder or a glob has a file behind it. A hidden one counts if named."""
    path = locate(pattern)
    with reaching(pattern):
        path.fs.invalidate_cache()
        if path.fs.isfile(path.path):
            return True
        roots = [path.path] if path.fs.exists(path.path) else expand_glob(path)
        asked = [part for part in path.path.split("/") if part.startswith((".", "_"))]

        def is_asked(part: str) -> bool:
            return any(part == own or fnmatchcase(part, own) for own in asked)

        found = (name.split("/") for root in roots for name in path.fs.find(root))
        return any(
            not is_hidden("/".join("part" if is_asked(part) else part for part in parts))
            for parts in found
        )


@contextmanager
def fenced(check: Callable[[], None]) -> Iterator[None]:
    """In the block, `check` comes before each write. It raises if the writer has lost its lock."""
    outer = _fences.get()
    _fences.set((*outer, check))
    try:
        yield
    finally:
        _fences.set(outer)


def check_fences() -> None:
    """Call it before a write that takes another way than this module."""
    for check in _fences.get():
        check()


def make_folder(folder: UPath) -> UPath:
    if is_local(folder):  # object stores have no folders, and would try to make a bucket
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def remove_tree(folder: UPath) -> None:
    check_fences()
    folder.fs.invalidate_cache()
    if folder.exists():
        folder.fs.rm(folder.path, recursive=True)


def copy_file(source: UPath, target: UPath) -> None:
    check_fences()
    make_folder(target.parent)
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 22)


def copy_tree(source: UPath, target: UPath) -> None:
    for name in files_under(source):
        copy_file(source / name, target / name)


def replace_tree(source: UPath, target: UPath) -> None:
    """On a local disk, the old folder stays until the new one is whole."""
    if not is_local(target):
        remove_tree(target)
        copy_tree(source, target)
        return
    beside = make_folder(target.parent).path
    with tempfile.TemporaryDirectory(prefix=".ctrflow-", dir=beside) as scratch:
        copy_tree(source, UPath(scratch, "new"))
        if target.exists():
            os.rename(target.path, Path(scratch, "old"))
        os.rename(Path(scratch, "new"), target.path)


@contextmanager
def local_copy(folder: UPath) -> Iterator[Path]:
    """The folder itself if it is local, else a temporary download of it."""
    if is_local(folder):
        yield Path(folder.path)
        return
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        copy_tree(folder, UPath(scratch))
        yield Path(scratch)


@contextmanager
def local_draft(folder: UPath) -> Iterator[Path]:
    """A local folder whose files end up in `folder`, for writers that need a real disk."""
    if is_local(folder):
        yield Path(make_folder(folder).path)
        return
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        yield Path(scratch)
        copy_tree(UPath(scratch), folder)


@contextmanager
def replacing(path: UPath | Path) -> Iterator[IO[bytes]]:
    """Write a whole file. Until that succeeds, readers see the old one."""
    target = locate(str(path))
    beside = make_folder(target.parent).path if is_local(target) else None
    with tempfile.TemporaryDirectory(prefix=".ctrflow-", dir=beside) as scratch:
        draft = Path(scratch) / target.name
        with draft.open("wb") as stream:
            yield stream
        check_fences()
        if beside:
            draft.replace(target.path)
        else:
            target.fs.put_file(str(draft), target.path)


def write_text(path: UPath | Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def json_text(content: Json) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: UPath | Path, content: Json) -> None:
    write_text(path, json_text(content))


def read_json(path: UPath | Path) -> Json:
    try:
        content: Json = json.loads(path.read_bytes())
    except ValueError:
        raise UserError(
            f"{path} is damaged, or ctrflow did not write it. Move it away and run again."
        ) from None
    return content


class Format:
    """A stored JSON format. It stamps what it writes, and refuses what a later release wrote."""

    def __init__(self, name: str, version: int) -> None:
        self.name, self.version = f"ctrflow.{name}", version

    def text(self, content: Json) -> str:
        return json_text({"format": self.name, "version": self.version, **content})

    def write(self, path: UPath | Path, content: Json) -> None:
        write_text(path, self.text(content))

    def read(self, path: UPath | Path) -> Json:
        content = read_json(path)
        if not isinstance(content, dict) or content.pop("format", None) != self.name:
            raise UserError(f"{path} is not a {self.name} file. Move it away and run again.")
        if (version := content.pop("version")) > self.version:
            raise NewerFormatError(
                f"{path} has format version {version}, and this ctrflow reads up to "
                f"{self.version}. Upgrade ctrflow."
            )
        return content


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values. The order of a mapping's keys counts."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
