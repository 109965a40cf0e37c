"""Pass 1: parse each block of the input once, and keep it dictionary-encoded in scratch files."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ctrflow import progress
from ctrflow.arrays import to_numpy
from ctrflow.config import Config, DataConfig
from ctrflow.config.data import SPLITS
from ctrflow.config.outcomes import MAIN
from ctrflow.errors import DataStopError, UserError, listed, quoted
from ctrflow.etl import spill
from ctrflow.etl.bad_rows import BadBlock, BadRows, keep, set_aside
from ctrflow.etl.bulk import Columns, columns_of
from ctrflow.etl.cache import Cache, Key
from ctrflow.etl.executor import Executor
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.side_tables import with_table_days
from ctrflow.readers.blocks import refuse_mixed_currencies
from ctrflow.readers.layout import InputFile, Inputs
from ctrflow.readers.reader import CutInsideQuotes, FileRange, cut, read_range

_ENTRY_BYTES = 12  # a counted value's offset and count


class _Read(BaseModel):
    """What a range of a file holds. Its blocks are named by the endings of their scratch files."""

    rows: dict[str, int] = {}
    bad_rows: dict[str, BadRows] = {}
    distinct_bytes: Counter[str] = Counter()
    non_clicks: set[tuple[str, str]] = set()
    warnings: set[str] = set()
    currencies: set[tuple[str, str]] = set()
    cut_inside_quotes: bool = False


@dataclass(frozen=True)
class _Task:
    file: int
    name: str
    file_range: FileRange
    key: Key | None


@dataclass(frozen=True)
class _ParsedRange:
    task: _Task
    read: _Read
    is_reused: bool
    unmatched: Counter[int]


@dataclass(frozen=True)
class Parsed:
    partitions: list[Partition]
    spans: dict[str, list[range]]  # the places of each input file's rows
    distinct_bytes: Counter[str]  # by table, summed over the training input's partitions
    bad_rows: int
    unmatched: Counter[int]  # by join, the rows whose key its side table lacks
    keys: list[Key]  # in the cache

    @property
    def training(self) -> list[Partition]:
        return [partition for partition in self.partitions if partition.origin == "train"]


def parse_inputs(job: EtlJob, executor: Executor, inputs: Inputs) -> Parsed:
    files = [(origin, file) for origin in SPLITS for file in inputs.get(origin, [])]
    partitions: list[Partition] = []
    rows: Counter[str] = Counter()
    first_rows: dict[str, list[int]] = {origin: [] for origin, _ in files}
    distinct_bytes: Counter[str] = Counter()
    bad_blocks: list[BadBlock] = []
    non_clicks: dict[tuple[str, str], InputFile] = {}
    warnings: dict[str, InputFile] = {}
    currencies: dict[tuple[str, str], InputFile] = {}
    table_days = {
        index: sorted({str(file.day) for file in inputs[f"joins.{index}"]})
        for index, join in enumerate(job.config.data.joins)
        if join.is_dated
    }
    by_file = _parse_files(job, executor, table_days, [file for _, file in files])
    _say_reuse([file for _, file in files], by_file)
    for (origin, file), parts in zip(files, by_file, strict=True):
        first_rows[origin].append(rows[origin])
        for part in parts:
            task, read = part.task, part.read
            for block, count in read.rows.items():
                key = task.key and task.key.and_also(block)
                partitions.append(
                    Partition(task.name + block, origin, rows[origin], count, file.day, key)
                )
                rows[origin] += count
            if origin == "train":
                distinct_bytes += read.distinct_bytes
            bad_blocks += _bad_blocks(job, task, read)
            non_clicks |= dict.fromkeys(sorted(read.non_clicks), file)
            warnings |= dict.fromkeys(sorted(read.warnings), file)
            currencies |= dict.fromkeys(sorted(read.currencies), file)
        if not any(part.read.rows or part.read.bad_rows for part in parts):
            progress.warn(f"{file.source} has no rows.")
    for warning, file in warnings.items():
        progress.warn(f"{file.source}: {warning}")
    _refuse_third_label(job.config.data, non_clicks)
    refuse_mixed_currencies(currencies)
    bad_rows = set_aside(bad_blocks, rows.total(), job.config.data.max_bad_share, job.out)
    for day in sorted({f.day for _, f in files if f.day} - {part.day for part in partitions}):
        raise DataStopError(
            f"The files of {day} have no rows. Fix them, or add it to daily.exclude."
        )
    for origin in dict(files):
        if not rows[origin]:
            raise UserError(f"data.{origin} has no rows. Point it at files that do.")
    spans = {
        origin: [range(*span) for span in pairwise([*starts, rows[origin]])]
        for origin, starts in first_rows.items()
    }
    unmatched = sum((part.unmatched for parts in by_file for part in parts), Counter[int]())
    keys = [part.task.key for parts in by_file for part in parts if part.task.key]
    return Parsed(partitions, spans, distinct_bytes, bad_rows, unmatched, keys)


def _say_reuse(files: list[InputFile], by_file: list[list[_ParsedRange]]) -> None:
    days = {file.day for file in files if file.day}
    is_reused = [[part.is_reused for part in parts] for parts in by_file]
    parsed = {file.day for file, own in zip(files, is_reused, strict=True) if not all(own)}
    if days - parsed:
        progress.say(f"etl: reused {len(days - parsed)} of {len(days)} days, as parsed before")
    elif reused := sum(map(sum, is_reused)):
        parts = sum(map(len, by_file))
        progress.say(f"etl: reused {reused:,} of {parts:,} parts of the input, as parsed before")


def _parse_files(
    job: EtlJob, executor: Executor, table_days: dict[int, list[str]], files: list[InputFile]
) -> list[list[_ParsedRange]]:
    spec, parse = job.read_spec, partial(_parse_range, job, table_days)
    keys: list[Key | None] = [None] * len(files)
    if job.cache:
        keys = executor.map("identifying files", partial(_key, job, job.cache), files)
        job.cache.keep_only(filter(None, keys))
    parsed: list[list[_ParsedRange]] = [[] for _ in files]
    uncuttable: set[int] = set()

    def task(index: int, number: object, own: FileRange) -> _Task:
        key = keys[index]
        return _Task(index, f"{index}-{number}", own, key and key.and_also(own.start, own.stop))

    def collect(label: str, tasks: list[_Task]) -> None:
        with closing(executor.stream(label, parse, tasks)) as results:
            for result in results:
                index, file_range = result.task.file, result.task.file_range
                if result.read.cut_inside_quotes:
                    uncuttable.add(index)
                # After a cut inside quotes, what the later ranges of that file found is noise.
                if index not in uncuttable:
                    _stop_at_bad_row(job, result.task, result.read)
                    parsed[index].append(result)
                elif file_range == FileRange(file_range.file):
                    parsed[index] = [result]

    ranges = [
        task(index, number, file_range)
        for index, file in enumerate(files)
        for number, file_range in enumerate(cut(file, spec, job.partition_size))
    ]
    collect("parsing", ranges)
    collect("parsing again", [task(at, "whole", FileRange(files[at])) for at in sorted(uncuttable)])
    return parsed


def _key(job: EtlJob, cache: Cache, file: InputFile) -> Key:
    """All of `data` counts, but for paths. Side tables do not, since they are joined afterwards."""
    file.source.check_unchanged()
    config = job.config
    data = config.data.model_dump(exclude={*SPLITS})
    reading = config.kept_columns, job.read_spec.needs_time, job.vector_lengths, job.partition_size
    data["time"] = job.time and job.time.as_json()
    settings = data, reading, job.is_canonical, config.etl.shared, asdict(file.layout)
    return cache.key(file.source, file.day, *settings)


def _parse_range(job: EtlJob, table_days: dict[int, list[str]], task: _Task) -> _ParsedRange:
    source, stem = task.file_range.file.source, job.scratch / task.name
    source.check_unchanged()
    stored = job.cache.load(task.key, stem) if job.cache and task.key else None
    read = _read(job, task) if stored is None else _Read.model_validate(stored)
    if stored is None and job.cache and task.key and not read.cut_inside_quotes:
        source.check_unchanged()
        files = [*(f"{own}.parsed" for own in read.rows), *(f"{own}.bad" for own in read.bad_rows)]
        job.cache.save(task.key, stem, files, read.model_dump(mode="json"))
    unmatched: Counter[int] = Counter()
    for block in read.rows if job.config.data.joins else ():
        rows = spill.read(job.scratch / f"{task.name}{block}.parsed")
        rows = with_table_days(rows, task.file_range.file.day, table_days, job.time)
        read.distinct_bytes += _derive(job, task.name + block, rows, unmatched)
    return _ParsedRange(task, read, stored is not None, unmatched)


def _read(job: EtlJob, task: _Task) -> _Read:
    """With joins, no column is derived yet: a side table may change while the logs do not."""
    file_range, read = task.file_range, _Read()
    try:
        for number, block in enumerate(read_range(file_range, job.read_spec, job.partition_size)):
            name = task.name + (ending := f"-{number}")
            read.non_clicks |= block.non_clicks
            read.warnings |= block.warnings
            read.currencies |= block.currencies
            if len(block.rows):
                read.rows[ending] = len(block.rows)
                if job.config.data.joins:
                    spill.write(job.scratch / f"{name}.parsed", _narrowed(columns_of(block.rows)))
                else:
                    read.distinct_bytes += _derive(job, name, block.rows)
            if block.bad_rows:
                read.bad_rows[ending] = keep(job.scratch / f"{name}.bad", block)
            if file_range == FileRange(file_range.file):
                _stop_at_bad_row(job, task, read)  # now: a whole file may take long
    except CutInsideQuotes:
        return _Read(cut_inside_quotes=True)
    return read


def _derive(
    job: EtlJob, name: str, rows: pa.RecordBatch, unmatched: Counter[int] | None = None
) -> Counter[str]:
    columns = job.load_transform(job.unfitted_folder).derive(rows, unmatched)
    spill.write(job.scratch / f"{name}.parsed", _narrowed(columns))
    return _distinct_bytes(job.config, columns)


def _narrowed(columns: Columns) -> pa.RecordBatch:
    """Most columns have few distinct values, and short indices halve the scratch files."""

    def narrow(column: pa.Array) -> pa.Array:
        if not pa.types.is_dictionary(column.type):
            return column
        indices = to_numpy(column.indices).astype(np.min_scalar_type(-len(column.dictionary) - 1))
        return pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)

    return pa.record_batch({name: narrow(column) for name, column in columns.items()})


def _distinct_bytes(config: Config, columns: Columns) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for name in (*config.data.single_valued, *config.data.separators):
        values = columns[name].dictionary
        sizes[config.table_of(name)] += values.nbytes + _ENTRY_BYTES * len(values)
    return sizes


def _bad_blocks(job: EtlJob, task: _Task, read: _Read) -> list[BadBlock]:
    return [
        BadBlock(task.file_range.file, job.scratch / f"{task.name}{block}.bad", rows)
        for block, rows in read.bad_rows.items()
    ]


def _stop_at_bad_row(job: EtlJob, task: _Task, read: _Read) -> None:
    if read.bad_rows and job.config.data.bad_rows == "stop":
        raise UserError(
            f"{_bad_blocks(job, task, read)[0].describe_first()}\n"
            "Fix the row, or set data.bad_rows: skip to count and set aside such rows."
        )


def _refuse_third_label(data: DataConfig, non_clicks: dict[tuple[str, str], InputFile]) -> None:
    """Labels of three values are not binary, and one of them may be a misspelt click."""
    for task, label in {MAIN: data.label, **data.tasks}.items():
        files = {text: file for (own, text), file in non_clicks.items() if own == task}
        if len(files) > 1:
            found = listed(f"{quoted(text)} ({files[text].source})" for text in sorted(files))
            key = "data.label" if task == MAIN else f"data.tasks.{task}"
            unknown = "" if task == MAIN else " One that means unknown goes under data.missing."
            raise UserError(
                f"column {label.column} has several values that are not clicks: {found}. "
                f"List each value under {key}.positive or {key}.negative.{unknown}"
            )
