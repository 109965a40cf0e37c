"""Which of a table's files, and which of their rows, a path asks for."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from fnmatch import fnmatchcase
from itertools import product
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ctrflow import storage
from ctrflow.config.daily import DATE_FIELD, on_day
from ctrflow.config.times import clock_of
from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.readers.tables.parts import Condition, TablePart, packed
from ctrflow.readers.tables.paths import TablePath, missing_extra, once
from ctrflow.readers.tables.snapshot import DataFile, Snapshot

_ALL_FILES = re.compile(r"data|(part-?)?\*+(\.\*|(\.\w+)?\.parquet)?")


def select(table: TablePath, zone: str | None) -> dict[str, TablePart]:
    """By the file's path."""
    snapshot = _snapshot(table)
    leaves = [name for name, kind in snapshot.types.items() if not pa.types.is_struct(kind)]
    with _reading(table):
        return {
            file.path: TablePart(
                table.root,
                snapshot.name,
                snapshot.columns,
                {k: v for k, v in (snapshot.defaults | file.partition).items() if k in leaves},
                snapshot.ids,
                packed(file.deleted_rows()),
                where,
            )
            for file, where in _files(table, snapshot, zone)
        }


def has_files(table: TablePath, zone: str | None) -> bool:
    return any(_files(table, _snapshot(table), zone))


def days_with_rows(
    table: TablePath, days: list[str], zone: str | None, *, needs_all: bool
) -> list[str]:
    """Where several days share a partition, the first of them."""
    dated = dict(part.partition("=")[::2] for part in table.inside if DATE_FIELD.search(part))
    snapshot = _snapshot(table)
    _check_names(table, snapshot)
    rest = replace(table, inside=tuple(p for p in table.inside if not DATE_FIELD.search(p)))

    def values(file: DataFile, name: str) -> set[str]:
        """Those that the file certainly has."""
        kind = snapshot.types.get(name, pa.null())
        if name in file.partition and not pa.types.is_timestamp(kind):
            return {_plain(file.partition[name])}
        bounds: tuple[Any, ...] = file.statistics(name)[:2] if name in snapshot.types else (None,)
        if pa.types.is_timestamp(kind) and None not in bounds:
            moments = (datetime.fromtimestamp(own // 10**6, _clock(kind, zone)) for own in bounds)
            bounds = tuple(_plain(on_day(dated[name], str(own.date()))) for own in moments)
        if None in bounds or (needs_all and bounds[0] != bounds[1]):
            raise UserError(
                f"{table.root} is not partitioned by {name}, so its days are not known. "
                + ("Partition it by day." if needs_all else "Give the run a --date.")
            )
        return set(map(str, bounds))

    present = {
        own
        for file, _ in _files(rest, snapshot, zone)
        for own in product(*(values(file, name) for name in dated))
    }
    firsts = {tuple(_plain(on_day(v, day)) for v in dated.values()): day for day in days[::-1]}
    return sorted(day for own, day in firsts.items() if own in present)


def _snapshot(table: TablePath) -> Snapshot:
    whole = replace(table, inside=())
    return once(whole, lambda: _load(whole))


def _load(table: TablePath) -> Snapshot:
    try:
        if table.format == "Delta":
            from ctrflow.readers.tables.delta import load
        elif table.format == "Iceberg":
            from ctrflow.readers.tables.iceberg import load
        else:
            raise UserError(
                f"{storage.shown(table.root)} is a {table.format} table, whose folder also "
                "holds replaced rows. Export it to Parquet, Delta Lake or Iceberg."
            )
    except ImportError as error:
        raise missing_extra(table) from error
    with _reading(table):
        return load(table)


@contextmanager
def _reading(table: TablePath) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, and plain ones
        remedy = "Check that it is complete and that you may read it, or export it to Parquet."
        if "equality deletes" in str(error):
            remedy = "Compact it, as with Spark's rewrite_data_files."
        raise UserError(
            f"The {table.format} table {table.root} cannot be read: {str(error).strip()}. {remedy}"
        ) from error


def _check_names(table: TablePath, snapshot: Snapshot) -> None:
    asked = [part.split("=", 1) for part in table.inside if "=" in part]
    partitions = {name for file in snapshot.files for name in file.partition}
    known = [*sorted(partitions | snapshot.day_partitions.keys()), *snapshot.types]
    for name in (name for name, _ in asked if name not in known):
        raise UserError(
            f"{table.root} has no column or partition {name}.{nearest(name, known)} It has "
            f"{listed(dict.fromkeys(known), 20)}."
        )
    for part in (
        part for part in table.inside if "=" not in part and not _ALL_FILES.fullmatch(part)
    ):
        raise UserError(
            f"{table.root} is a table, so its log decides which files count, and {quoted(part)} "
            f"cannot. Name the table, or rows of it as in {table.root}/COLUMN={{date}}."
        )


def _files(
    table: TablePath, snapshot: Snapshot, zone: str | None
) -> Iterator[tuple[DataFile, tuple[Condition, ...]]]:
    _check_names(table, snapshot)
    asked = [part.split("=", 1) for part in table.inside if "=" in part]
    for file in snapshot.files:
        where = []
        for name, text in asked:
            value = "" if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
            is_time = pa.types.is_timestamp(snapshot.types.get(name, pa.null()))
            if value == "*":
                continue
            if name in file.partition and not (is_time and _day(value)):
                own = file.partition[name]
                if _plain(own) != _plain(value) and not fnmatchcase(own, value):
                    break
                continue
            condition = _condition(table, snapshot, name, value, zone)
            if (is_met := _is_met(condition, file, snapshot)) is False:
                break
            where += [] if is_met else [condition]
        else:
            yield file, tuple(where)


def _condition(
    table: TablePath, snapshot: Snapshot, name: str, value: str, zone: str | None
) -> Condition:
    if name in snapshot.day_partitions:  # in a file from before the table had that partition
        name, zone = snapshot.day_partitions[name], None
    kind, day = snapshot.types.get(name, pa.null()), _day(value)
    if pa.types.is_timestamp(kind) and day:
        clock = _clock(kind, zone)
        start, stop = (datetime.combine(own, time(), clock) for own in (day, day + timedelta(1)))
        span = int(start.timestamp()) * 10**6, int(stop.timestamp()) * 10**6
        return Condition(name, value, span)
    if pa.types.is_date(kind) and day:
        return Condition(name, day.isoformat())
    if pa.types.is_integer(kind) and value.removeprefix("-").isdecimal():
        return Condition(name, str(int(value)))
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_())
    if is_text and value and not glob.has_magic(value):
        return Condition(name, value)
    raise UserError(
        f"{table.root}: {name}={value} cannot select rows, since not all files are partitioned by "
        f"{name}. Give a date or timestamp column a day, as in 2026-01-31, or a text or integer "
        "column one value."
    )


def _is_met(condition: Condition, file: DataFile, snapshot: Snapshot) -> bool | None:
    """By all of the file's rows, or by none. None where its statistics leave that open."""
    name, kind = condition.column, snapshot.types[condition.column]
    low, high, nulls = file.statistics(name)
    if low is None or high is None or pa.types.is_boolean(kind):
        return None
    if condition.span:
        first, last = condition.span[0], condition.span[1] - 1
    elif pa.types.is_integer(kind):
        first = last = int(condition.value)
    else:
        # A long text's bounds are cut short.
        is_outside = condition.value < low or condition.value[: len(high)] > high
        is_exact = pa.types.is_date(kind) and low == high and nulls == 0
        return False if is_outside else is_exact or None
    if high < first or low > last:
        return False
    return (first <= low and high <= last and nulls == 0) or None


def _clock(kind: pa.TimestampType, zone: str | None) -> tzinfo:
    """A timestamp without a zone is on the local clock already."""
    return clock_of(zone) if zone and kind.tz else UTC


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def _plain(value: str) -> str:
    """The folder `month=01` holds the partition 1."""
    return value.lstrip("0") or "0" if value.isdecimal() else value
