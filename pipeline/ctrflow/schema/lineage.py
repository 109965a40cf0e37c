"""What a model was trained on: which rows of which files, on which days, and from which parent."""

from typing import Literal

from pydantic import BaseModel

from ctrflow.settings import Record, added_field


class Cut(BaseModel, frozen=True):
    """Rows were held out from `start` on: a time, or a draw from the seed and the row's place."""

    by: Literal["random", "time"]
    seed: int
    start: float


class Content(BaseModel, frozen=True):
    """What tells a file's rows from another's, and stays when it is moved, compressed or grows."""

    prefixes: tuple[str, ...]  # digests of ever more of the rows' first bytes
    # A MinHash of later runs of lines, which an inserted or a deleted row hardly changes.
    later: tuple[int, ...]
    sample_tells: bool  # whether `ReadFile.sample` covers enough of the rows


class ReadFile(BaseModel, frozen=True):
    path: str
    sample: str  # a digest of the first bytes, header included: all that version 1 has
    first_row: int  # among its input's rows
    rows: int
    cut: Cut | None = None
    content: Content | None = added_field(None)


class DailyLineage(Record):
    """Of a model from dated logs: what it and its ancestors have trained on."""

    days: list[str]
    compatibility: str  # a digest of the settings that a successor must share
    rebuilt_on: str  # the newest day at the last start from scratch
    rebuilt_rows: dict[str, int]  # of each table, at that time
    rebuild_lost_on: str | None = None  # the newest day of a later rebuild that the gate rejected
    earlier_steps: int = 0  # the ancestors'


class Lineage(Record):
    data_digest: str
    files: list[ReadFile]  # what training rows were drawn from
    rows: int  # that it and its ancestors trained on, each counted once
    parent: str | None = None  # the digest of the model that training started from
    series: DailyLineage | None = None
    id_dropout: bool = added_field(False)  # a warm start goes on as its lineage began
