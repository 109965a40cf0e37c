"""The past on disk: a snapshot for serving, or the state that the next day's run continues.

Each series has a folder with `folded.npy`, in the order of its keys, and `events.npy`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.etl.past.seen import SeenRows
from ctrflow.readers.sources import Source
from ctrflow.transform.checksums import blaming, checksums_of, read_sealed, sealed, verify_files
from ctrflow.transform.past import Past
from ctrflow.transform.snapshot import FORMAT, INFO, VERSION
from ctrflow.transform.texts import Array, load_array

NEWEST, CARRIED = "past/newest", "past/carried"  # in the ETL's folder
_FORMAT = storage.Format(FORMAT.removeprefix("ctrflow."), VERSION)
_BLOCK_RECORDS = 1 << 19
_MOST_SOURCES = 20_000


class StateInfo(BaseModel):
    past: storage.Json
    period: int  # up to which it is folded
    newest: float  # the time of the newest row
    seen_since: float | None = None  # of a snapshot that lists only its newest rows
    settings: str = ""  # of a carried state: a digest of all that gives its keys their meaning
    folded_days: list[str] = []  # whose rows can no longer be taken out
    open_days: list[str] = []
    sources: list[str] = []  # digests of the names and versions of files that a snapshot has read
    files: dict[str, str] = {}  # their checksums

    @classmethod
    def read(cls, folder: UPath | Path) -> "StateInfo":
        with blaming(folder / INFO):
            return cls.model_validate(read_sealed(folder / INFO, FORMAT, VERSION, 1))

    @classmethod
    def of(cls, past: Past, period: int, newest: float, **more: object) -> "StateInfo":
        return cls.model_validate(
            {"past": past.as_json(), "period": period, "newest": newest, **more}
        )

    @property
    def digest(self) -> str:
        return storage.fingerprint(self.model_dump(exclude={"sources"}))

    def with_days(
        self, earlier: "StateInfo | None", days: list[str], first_open: str
    ) -> "StateInfo":
        folded = {*(earlier.folded_days if earlier else []), *(d for d in days if d < first_open)}
        update = {"folded_days": sorted(folded), "open_days": sorted(set(days) - folded)}
        return self.model_copy(update=update)

    def write(self, folder: Path) -> None:
        """Last, since it holds the checksums of all other files."""
        _FORMAT.write(folder / INFO, sealed(self.model_dump() | {"files": checksums_of(folder)}))


@dataclass(frozen=True)
class State:
    folder: Path
    info: StateInfo

    @classmethod
    def open(cls, folder: Path) -> "State":
        verify_files(folder, (info := StateInfo.read(folder)).files)
        return cls(folder, info)

    def blocks(self, series: str, kind: str) -> Iterator[Array]:
        path = self.folder / series / f"{kind}.npy"
        for start in range(0, len(load_array(path)), _BLOCK_RECORDS):
            yield np.array(load_array(path)[start : start + _BLOCK_RECORDS])  # and unmaps it

    def size(self, series: str) -> int:
        return sum(len(load_array(self.folder / series / f"{k}.npy")) for k in ("folded", "events"))

    def seen(self) -> SeenRows:
        since = -np.inf if self.info.seen_since is None else self.info.seen_since
        return SeenRows(load_array(self.folder / "seen.npy"), since)


def stored_info(run_folder: str) -> StateInfo | None:
    """Of the state that a dated run has left for the next."""
    folder = storage.locate(run_folder) / "etl" / CARRIED
    with storage.reaching(run_folder):
        is_there = (folder / INFO).is_file()
    return StateInfo.read(folder) if is_there else None


def write_snapshot_info(folder: Path, info: StateInfo, seen: SeenRows, sources: list[str]) -> None:
    np.save(folder / "seen.npy", seen.ordered())
    since = seen.since if np.isfinite(seen.since) else None
    newest = list(dict.fromkeys(sources))[-_MOST_SOURCES:]
    info.model_copy(update={"seen_since": since, "sources": newest}).write(folder)


def source_digest(source: Source) -> str:
    return storage.fingerprint(source.path, source.member, source.size, source.version)[:16]


def write_records(path: Path, dtype: np.dtype, count: int, parts: Iterable[Array]) -> None:
    """A part at a time. Folded records also get the index that a snapshot's lookups start from."""
    is_indexed, bits = path.stem == "folded", max(count.bit_length() - 2, 1)
    sizes = np.zeros((1 << bits) + 1 if is_indexed else 0, np.int64)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        header = {"descr": dtype.descr, "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(stream, header)
        for part in parts:
            part.tofile(stream)
            if is_indexed and len(part):
                buckets = (part["key"] >> np.uint64(64 - bits)).astype(np.int64)
                sizes[buckets[0] + 1 : buckets[-1] + 2] += np.bincount(buckets - buckets[0])
    if is_indexed:
        np.save(path.with_name("starts.npy"), np.cumsum(sizes))
