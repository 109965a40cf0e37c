"""Counting logs with an export's own transform: to refresh it, or to score it on other rows."""

from collections.abc import Iterator
from dataclasses import replace

from ctrflow import progress
from ctrflow.config import DataConfig
from ctrflow.errors import UserError
from ctrflow.etl.bulk import BulkTransform, Columns
from ctrflow.readers import time_habits
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import FileRange, describe, inspect_source, read_range
from ctrflow.transform.spec import ColumnType, TransformSpec
from ctrflow.transform.times import Time

Logs = list[tuple[str, InputFile]]  # each file with its input: train, valid or test


def log_spec(data: DataConfig, transform: TransformSpec) -> ReadSpec:
    """The transform's inputs, with the config's label and time."""
    if not data.time:
        raise UserError("The model has counters or histories, which need data.time. Set it.")
    histories = transform.past.histories.values() if transform.past else ()
    made = {data.label.column, *transform.joined, *transform.crosses}
    made |= set(transform.time.features if transform.time else ())
    more: dict[str, ColumnType] = dict.fromkeys(
        [
            data.time.column,
            *(own.where for own in histories if own.where and own.where not in made),
        ],
        "text",
    )
    columns, ours = more | transform.inputs, ReadSpec.for_training(data)
    return replace(
        ours,
        columns=columns,
        limited=frozenset(columns),
        canonical=frozenset(transform.canonical) - {data.time.column},
        separators=transform.separators,
        lengths={**ours.lengths, **transform.vector_lengths},
        needs_time=True,
    )


def log_time(data: DataConfig, transform: TransformSpec, logs: Logs) -> Time:
    """The config's, with the order of day and month that training or else these logs show."""
    spec = log_spec(data, transform)
    assert spec.time is not None
    day_first = transform.time.day_first if transform.time else None
    if day_first is None:
        files = (inspect_source(file.source, spec) for _, file in logs)
        day_first = time_habits.day_first(files, spec, spec.time)
    return replace(spec.time, day_first=day_first)


def estimated_rows(logs: Logs) -> int:
    """Too many rather than too few, since it decides how finely the keys are sharded."""
    is_plain = (file.layout.format != "parquet" and not file.source.compression for _, file in logs)
    sizes = (file.source.size for _, file in logs)
    return sum(size // (30 if plain else 6) for size, plain in zip(sizes, is_plain, strict=True))


def derived_blocks(
    transform: BulkTransform,
    data: DataConfig,
    logs: Logs,
    block_bytes: int,
    *,
    since_1970: bool = False,
) -> Iterator[tuple[str, InputFile, Columns]]:
    spec, rows, bad = log_spec(data, transform.spec), 0, 0
    spec = replace(spec, time=replace(log_time(data, transform.spec, logs), since_1970=since_1970))
    for origin, file in logs:
        own = inspect_source(file.source, spec)
        for block in read_range(FileRange(own), spec, block_bytes):
            if block.bad_rows and data.bad_rows == "stop":
                raise UserError(
                    f"{describe(own, block.offset, block.bad_rows[0])}\n"
                    "Fix the row, or set data.bad_rows: skip to leave out such rows."
                )
            rows, bad = rows + len(block.rows), bad + len(block.bad_rows)
            if len(block.rows):
                yield origin, file, transform.derive(block.rows)
    if bad > data.max_bad_share * (rows + bad):
        raise UserError(
            f"{bad:,} of the logs' {rows + bad:,} rows are bad, which is more than "
            "data.max_bad_share. To see the first, set data.bad_rows: stop."
        )
    if bad:
        progress.warn(f"{bad:,} bad row(s) are left out of the counters and histories.")
