"""What writers leave beside their data: markers, scratch folders and uncommitted parts."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from fsspec import AbstractFileSystem

from ctrflow import progress, storage

_MARKER = re.compile(r"\..*|_SUCCESS.*|_(common_)?metadata|_(committed|started)_.*")
_SCRATCH = re.compile(r"\..*|_(temporary|tmp|spark_metadata|delta_log|impala_insert_staging).*")


def is_data(match: str, pattern: str) -> bool:
    """Of a glob's match. A hidden name counts if the pattern spells out its first character."""
    asked = [part for part in pattern.split("/") if part.startswith((".", "_"))]
    *folders, name = match.rstrip("/").split("/")
    for part in (*folders, name):
        if storage.is_hidden(part if part is name else f"{part}/part"):
            is_asked = part in asked or any(fnmatchcase(part, own) for own in asked)
            if not is_asked and part not in pattern.split("/"):
                return False
    return True


def is_marker(name: str) -> bool:
    return _MARKER.fullmatch(name.rpartition("/")[2]) is not None


def warn_of_skipped(skipped: list[str], pattern: str) -> None:
    """A user may begin a name with `_` too, and mean nothing by it."""
    for name in skipped:
        own = [part for part in name.split("/") if part.startswith("_") and part not in pattern]
        if own and not is_marker(name) and not any(map(_SCRATCH.fullmatch, own)):
            progress.warn(
                f"{storage.shown(name)} is left out, since writers mark what is not data with a "
                "leading _. If it is data, name it outright."
            )
            return


def uncommitted(files: AbstractFileSystem, names: list[str]) -> set[str]:
    """The parts that the log of a Spark stream, or Databricks' commit markers, disown."""
    by_folder: dict[str, list[str]] = {}
    for name in names:
        by_folder.setdefault(name.rpartition("/")[0], []).append(name)
    found, streams = set(), {}
    for folder, own in by_folder.items():
        if any("-tid-" in name for name in own):
            disowned = tuple(_disowned(files, folder))
            found |= {name for name in own if any(text in name for text in disowned)}
        root = re.sub(r"(/[^/]+=[^/]*)+$", "", folder)
        if root not in streams:
            streams[root] = _streamed(files, f"{root}/_spark_metadata")
        if committed := streams[root]:
            parts = (name for name in own if name.startswith(f"{folder}/part-"))
            found |= {name for name in parts if name.rpartition("/")[2] not in committed}
    return found


def _disowned(files: AbstractFileSystem, folder: str) -> Iterator[str]:
    names = {name.rpartition("/")[2] for name in files.ls(folder, detail=False)}
    for name in names:
        job = name.rpartition("_")[2]
        if name.startswith("_started_") and f"_committed_{job}" not in names:
            yield f"-tid-{job}-"
        if name.startswith("_committed_"):
            for record in _records(files, f"{folder}/{name}"):
                yield from record.get("removed", ())


def _streamed(files: AbstractFileSystem, log: str) -> set[str]:
    if not files.isdir(log):
        return set()
    names = (name.rpartition("/")[2] for name in files.ls(log, detail=False))
    batches = {int(n.split(".")[0]): n for n in names if re.fullmatch(r"\d+(\.compact)?", n)}
    first = max((at for at, name in batches.items() if name.endswith(".compact")), default=0)
    return {
        record.get("path", "").rpartition("/")[2]
        for at, name in batches.items()
        for record in (_records(files, f"{log}/{name}") if at >= first else ())
    } - {""}


def _records(files: AbstractFileSystem, path: str) -> list[storage.Json]:
    try:
        return [json.loads(own) for own in files.cat_file(path).split(b"\n") if own[:1] == b"{"]
    except ValueError as error:
        raise OSError(f"{path} is damaged ({error})") from error
