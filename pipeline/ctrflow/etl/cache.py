"""Keeping what a task made of an input file, for the next day's run or this run's next attempt.

An entry is a task's scratch files, and a JSON file that is written last. Entries lie in the run's
folder, and a run takes over those of the runs beside it. Tasks work on hard links or copies of
their own, which they check, so nothing is locked and any entry may vanish at any time.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError
from ctrflow.readers.sources import Source

_ENTRY = storage.Format("cache", 1)
_FOLDER = ".ctrflow/cache"
_UNDATED = "undated"
_STEP_BYTES = 1 << 18  # which stay in the CPU's cache between reading and hashing


@dataclass(frozen=True)
class Key:
    file: str  # the folder of one input file's entries: its day, then its content and settings
    part: str = ""

    def and_also(self, *parts: object) -> "Key":
        return Key(self.file, storage.fingerprint(self.file, self.part, parts))


@dataclass(frozen=True)
class Cache:
    folder: UPath  # this run's
    others: list[UPath]
    first_day: str | None  # of the window of a dated run

    @classmethod
    def of(cls, out: UPath, pipeline: str, first_day: str | None) -> "Cache | None":
        if first_day:
            return cls(out / _FOLDER / pipeline, list(_caches_beside(out, pipeline)), first_day)
        # It would serve only a second attempt, which does not repay copies of all blocks.
        return cls(out / _FOLDER / pipeline, [], None) if storage.is_local(out) else None

    def key(self, source: Source, day: str | None, *settings: object) -> Key:
        """A dated run reads a file for its digest, since a corrected one may keep size and time."""
        path = storage.locate(source.path)
        content: object = source.path, source.size, source.version
        if storage.is_local(path) and not self.first_day:
            content = content, os.stat(path.path).st_ctime_ns
        elif not source.has_content_tag:
            with storage.reaching(path):
                content = _checksum(path)
        inner = source.part.digest if source.part else source.member
        digest = storage.fingerprint(_code_digest(), content, inner, settings)
        return Key(f"{day or _UNDATED}/{digest}")

    def load(self, key: Key, stem: UPath) -> storage.Json | None:
        """What was saved, with each file as `stem` and its ending. None unless all is intact."""
        for folder in (self.folder, *self.others):
            with suppress(OSError, UserError, LookupError, TypeError, ValueError):
                entry = _ENTRY.read(self._path(folder, key, ".json"))
                if entry.pop("digest") != storage.fingerprint(key.part, entry):
                    continue
                for ending, checksum in entry["files"].items():
                    _link(self._path(folder, key, ending), own := _with_ending(stem, ending))
                    if _checksum(own) != checksum:
                        break
                else:
                    if folder != self.folder:
                        self._store(key, stem, entry)
                    return dict(entry["content"])
        return None

    def save(self, key: Key, stem: UPath, endings: Iterable[str], content: storage.Json) -> None:
        files = {ending: _checksum(_with_ending(stem, ending)) for ending in endings}
        self._store(key, stem, {"files": files, "content": content})

    def keep_only(self, keys: Iterable[Key]) -> None:
        """Of this run's entries."""
        kept = {f"{self.folder.name}/{key.file}" for key in keys}
        with suppress(FileNotFoundError):  # a later day's run is removing some too
            _remove(self.folder.parent, lambda file: file not in kept)

    def finish(self, keys: Iterable[Key]) -> None:
        """The other runs lose the days that this one has, and those that no later window has."""
        if not (first_day := self.first_day):
            storage.remove_tree(self.folder.parent)
            return
        own = tuple({key.file.partition("/")[0] for key in keys})
        for folder in self.others:
            with suppress(OSError):  # another run may be removing it too
                _remove(
                    folder, lambda file: file.startswith(own) or not first_day <= file < _UNDATED
                )

    def _store(self, key: Key, stem: UPath, entry: storage.Json) -> None:
        with suppress(FileNotFoundError):  # a later day's run has just removed the folder
            storage.make_folder(self._path(self.folder, key, "").parent)
            for ending in entry["files"]:
                _link(_with_ending(stem, ending), self._path(self.folder, key, ending))
            entry = entry | {"digest": storage.fingerprint(key.part, entry)}
            _ENTRY.write(self._path(self.folder, key, ".json"), entry)

    def _path(self, folder: UPath, key: Key, ending: str) -> UPath:
        return folder / key.file / f"{key.part}{ending}"


def remove_cache(out: UPath) -> None:
    storage.remove_tree(out / _FOLDER)


def _caches_beside(out: UPath, pipeline: str) -> Iterator[UPath]:
    out.fs.invalidate_cache()
    with suppress(OSError):  # the user may have no right to list it
        for run in sorted(out.parent.iterdir(), reverse=True):
            with suppress(OSError):
                is_same = storage.is_local(run) and os.path.samefile(run.path, out.path)
                if run.name != out.name and not is_same and (run / _FOLDER / pipeline).is_dir():
                    yield run / _FOLDER / pipeline


def _with_ending(stem: UPath, ending: str) -> UPath:
    return stem.with_name(stem.name + ending)


def _link(source: UPath, target: UPath) -> None:
    if not storage.is_local(source):
        source.fs.cp_file(source.path, target.path)
        return
    target.unlink(missing_ok=True)
    try:
        os.link(source.path, target.path)
    except FileExistsError:  # a file of the same content has just been stored
        pass
    except OSError:  # the file system has no hard links
        shutil.copyfile(source.path, target.path)


def _remove(folder: UPath, is_unwanted: Callable[[str], bool]) -> None:
    names = [name for name in storage.files_under(folder) if is_unwanted(name.rpartition("/")[0])]
    if not storage.is_local(folder):
        if names:
            folder.fs.rm([(folder / name).path for name in names])
        return
    for name in names:
        (folder / name).unlink(missing_ok=True)
    for path, _, _ in os.walk(folder.path, topdown=False):
        with suppress(OSError):  # it is not empty
            os.rmdir(path)


def _checksum(path: UPath) -> str:
    from xxhash import xxh3_128  # late, since an environment that only trains may lack it

    hasher = xxh3_128()
    with path.open("rb") as stream:
        while data := stream.read(_STEP_BYTES):
            hasher.update(data)
    return hasher.hexdigest()


@cache
def _code_digest() -> str:
    """Another release may read a cell otherwise, though it stores it alike."""
    root = Path(__file__).parents[1]
    packages = (sorted((root / own).rglob("*.py")) for own in ("etl", "readers", "transform"))
    code = [path.read_text("utf-8") for paths in packages for path in paths]
    return storage.fingerprint(_ENTRY.version, code, pa.__version__, np.__version__)
