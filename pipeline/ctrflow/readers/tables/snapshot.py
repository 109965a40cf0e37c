"""One version of a table, in terms that both formats share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class DataFile:
    path: str
    partition: dict[str, str]  # as text, and "" for null
    # A column's least and greatest value and its count of nulls, each None where unknown.
    # A timestamp is in microseconds, and a date is its text.
    statistics: Callable[[str], tuple[Any, Any, int | None]]
    deleted_rows: Callable[[], Array]


@dataclass(frozen=True)
class Snapshot:
    name: str
    types: dict[str, pa.DataType]
    columns: dict[str, int | str]  # see `TablePart`
    files: list[DataFile]
    ids: dict[str, int] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)  # in files older than the column
    day_partitions: dict[str, str] = field(default_factory=dict)  # each with its source column
