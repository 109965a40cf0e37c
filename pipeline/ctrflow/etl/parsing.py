"""Pass 1: parse each block of the input once, and keep it dictionary-encoded in scratch files."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ctrflow import progress
from ctrflow.arrays import to_numpy
from ctrflow.config import Config, DataConfig
from ctrflow.config.data import SPLITS
from ctrflow.config.outcomes import MAIN
from ctrflow.errors import DataStopError, UserError, listed, quoted
from ctrflow.etl import spill
from ctrflow.etl.bad_rows import BadBlock, keep, set_aside
from ctrflow.etl.bulk import Columns
from ctrflow.etl.executor import Executor
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.side_tables import with_table_days
from ctrflow.readers.layout import InputFile, Inputs
from ctrflow.readers.reader import CutInsideQuotes, FileRange, cut, describe, read_range

_ENTRY_BYTES = 12  # a counted value's offset and count


@dataclass
class _ParsedRange:
    rows: dict[str, int] = field(default_factory=dict)  # of each block
    distinct_bytes: Counter[str] = field(default_factory=Counter)
    bad_blocks: list[BadBlock] = field(default_factory=list)
    non_clicks: set[tuple[str, str]] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)
    unmatched: Counter[int] = field(default_factory=Counter)
    cut_inside_quotes: bool = False


@dataclass(frozen=True)
class Parsed:
    partitions: list[Partition]
    spans: dict[str, list[range]]  # the places of each input file's rows
    distinct_bytes: Counter[str]  # by table, summed over the training input's partitions
    bad_rows: int
    unmatched: Counter[int]  # by join, the rows whose key its side table lacks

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
    table_days = {
        index: sorted({str(file.day) for file in inputs[f"joins.{index}"]})
        for index, join in enumerate(job.config.data.joins)
        if join.is_dated
    }
    by_file = _parse_files(job, executor, table_days, [file for _, file in files])
    for (origin, file), parts in zip(files, by_file, strict=True):
        first_rows[origin].append(rows[origin])
        for part in parts:
            for name, count in part.rows.items():
                partitions.append(Partition(name, origin, rows[origin], count, file.day))
                rows[origin] += count
            if origin == "train":
                distinct_bytes += part.distinct_bytes
            bad_blocks += part.bad_blocks
            non_clicks |= dict.fromkeys(part.non_clicks, file)
            warnings |= dict.fromkeys(part.warnings, file)
        if not any(part.rows or part.bad_blocks for part in parts):
            progress.warn(f"{file.source} has no rows.")
    for warning, file in warnings.items():
        progress.warn(f"{file.source}: {warning}")
    _refuse_third_label(job.config.data, non_clicks)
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
    return Parsed(partitions, spans, distinct_bytes, bad_rows, unmatched)


def _parse_files(
    job: EtlJob, executor: Executor, table_days: dict[int, list[str]], files: list[InputFile]
) -> list[list[_ParsedRange]]:
    spec = job.read_spec
    ranges = [
        (index, f"{index}-{number}", file_range)
        for index, file in enumerate(files)
        for number, file_range in enumerate(cut(file, spec, job.partition_size))
    ]
    parsed: list[list[_ParsedRange]] = [[] for _ in files]
    uncuttable: set[int] = set()

    def collect(label: str, tasks: list[tuple[int, str, FileRange]]) -> None:
        with closing(
            executor.stream(label, partial(_parse_range, job, table_days), tasks)
        ) as results:
            for (index, _, file_range), result in zip(tasks, results, strict=True):
                if result.cut_inside_quotes:
                    uncuttable.add(index)
                # After a cut inside quotes, what the later ranges of that file found is noise.
                if index not in uncuttable:
                    _stop_at_bad_row(job.config.data, result)
                    parsed[index].append(result)
                elif file_range == FileRange(file_range.file):
                    parsed[index] = [result]

    collect("parsing", ranges)
    whole_files = [(at, f"{at}-whole", FileRange(files[at])) for at in sorted(uncuttable)]
    collect("parsing again", whole_files)
    return parsed


def _parse_range(
    job: EtlJob, table_days: dict[int, list[str]], task: tuple[int, str, FileRange]
) -> _ParsedRange:
    _, prefix, file_range = task
    file_range.file.source.check_unchanged()
    transform = job.load_transform(job.unfitted_folder)
    blocks = read_range(file_range, job.read_spec, job.partition_size)
    result = _ParsedRange()
    try:
        for number, block in enumerate(blocks):
            name = f"{prefix}-{number}"
            result.non_clicks |= block.non_clicks
            result.warnings |= block.warnings
            if len(block.rows):
                rows = with_table_days(block.rows, file_range.file.day, table_days)
                columns = transform.derive(rows, result.unmatched)
                spill.write(job.scratch / f"{name}.parsed", _narrowed(columns))
                result.rows[name] = len(block.rows)
                result.distinct_bytes += _distinct_bytes(job.config, columns)
            if block.bad_rows:
                result.bad_blocks.append(keep(job.scratch / f"{name}.bad", file_range.file, block))
            if file_range == FileRange(file_range.file):
                _stop_at_bad_row(job.config.data, result)  # now: a whole file may take long
    except CutInsideQuotes:
        return _ParsedRange(cut_inside_quotes=True)
    return result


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


def _stop_at_bad_row(data: DataConfig, part: _ParsedRange) -> None:
    if part.bad_blocks and data.bad_rows == "stop":
        bad = part.bad_blocks[0]
        raise UserError(
            f"{describe(bad.file, bad.offset, bad.first)}\n"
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
