"""What every task of one ETL run knows."""

import tempfile
import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.plan import PastStart
from ctrflow.config import Config
from ctrflow.etl.bulk import BulkTransform
from ctrflow.etl.cache import Cache, Key
from ctrflow.etl.column_steps import ColumnSteps, column_steps
from ctrflow.etl.executor import vocabulary_room
from ctrflow.readers.layout import ReadSpec
from ctrflow.transform.times import Time

_loading = threading.Lock()


@dataclass(frozen=True)
class Extension:
    folder: UPath  # of the ETL whose transform is extended
    may_grow: bool


@dataclass(frozen=True)
class Carry:
    """How a dated run's counters and histories follow an earlier run's, and lead to the next."""

    start: PastStart | None
    settings: str
    days: list[str]  # that this run reads
    excluded: list[str]
    first_open_day: str  # a later run may read the days from here on again

    def replaced(self, open_days: list[str]) -> list[str]:
        """Those of the earlier state that this run reads again, or must not see."""
        unwanted = (day for day in open_days if day > self.days[-1] or day in self.excluded)
        return [*self.days, *unwanted]

    def kept(self, open_days: list[str]) -> list[str]:
        return sorted({*open_days} - {*self.replaced(open_days)} | {*self.days})


@dataclass(frozen=True)
class EtlJob:
    config: Config
    out: UPath
    scratch: UPath  # of this attempt alone
    partition_size: int
    uses_kernels: bool
    parent: Extension | None = None
    carry: Carry | None = None
    cache: Cache | None = None
    vector_lengths: dict[str, int] = field(default_factory=dict)
    is_canonical: bool = True  # not where it continues a transform that has values as written
    time: Time | None = None  # the config's, with what the logs' first rows show

    @property
    def read_spec(self) -> ReadSpec:
        spec = ReadSpec.for_training(self.config.data, self.config.kept_columns)
        spec = spec if self.is_canonical else spec.as_written()
        return replace(spec, time=self.time or spec.time).with_lengths(self.vector_lengths)

    @property
    def steps(self) -> ColumnSteps:
        return column_steps(uses_kernels=self.uses_kernels)

    @property
    def transform_folder(self) -> UPath:
        return self.out / "transform"

    @property
    def unfitted_folder(self) -> UPath:
        """The transform as far as it follows from the config: enough to derive columns."""
        return self.scratch / "unfitted"

    def load_transform(self, folder: UPath) -> BulkTransform:
        room = vocabulary_room(self.config.etl)
        with _loading:
            return _load(str(folder), str(self.scratch), self.uses_kernels, room)[0]


@dataclass(frozen=True)
class Partition:
    """A block of parsed rows in the scratch folder."""

    name: str
    origin: str  # the input that it came from: train, valid or test
    first_row: int  # its place among that input's rows, with the files sorted
    rows: int
    day: str | None = None
    key: Key | None = None  # of its rows, in the cache

    def parsed(self, job: EtlJob) -> UPath:
        return job.scratch / f"{self.name}.parsed"

    def counts(self, job: EtlJob) -> UPath:
        return job.scratch / f"{self.name}.counts"

    def scattered(self, job: EtlJob) -> UPath:
        return job.scratch / f"{self.name}.scattered"


def part_name(index: int) -> str:
    return f"part-{index:06d}.parquet"


@lru_cache(maxsize=1)
def _load(
    location: str, attempt: str, uses_kernels: bool, room: int | None
) -> tuple[BulkTransform, object]:
    """Once a process, so that its threads share one download and one memory map."""
    folder = storage.locate(location)
    load = partial(BulkTransform, uses_kernels=uses_kernels, vocabulary_room=room)
    if storage.is_local(folder):
        return load(Path(folder.path)), None
    download = tempfile.TemporaryDirectory(prefix="ctrflow-")
    storage.copy_tree(folder, UPath(download.name))
    return load(Path(download.name)), download


def forget_transform() -> None:
    _load.cache_clear()
