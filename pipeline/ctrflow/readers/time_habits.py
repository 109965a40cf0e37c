"""What no single time tells, and the logs' first rows do: a date's order and a clock's start."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import FileRange, read_range
from ctrflow.readers.times import parse_times
from ctrflow.transform.times import UNITS_PER_SECOND, USUAL_SECONDS, Time, unit_errors

_BLOCK_BYTES, _BLOCKS_OF_A_FILE = 1 << 20, 32
_STRAY_SHARE = 0.01
_LONGEST_DATED_FILE = 60 * 86_400  # seconds


def day_first(files: Iterable[InputFile], spec: ReadSpec, time: Time) -> bool | None:
    """Whether dates such as 03/04/2026 have the day first, as one like 13/04/2026 shows."""
    for _, values in _first_values(files, spec, time) if time.format == "iso" else ():
        values = values.filter(pc.match_substring_regex(values, r"^\d\d?[-/.]\d\d?[-/.]\d{4}"))
        if not len(values):
            return None
        by_day, by_month = (
            np.isfinite(parse_times(values, replace(time, day_first=own))).sum()
            for own in (True, False)
        )
        if by_day != by_month:
            return bool(by_day > by_month)
    return None


def is_since_1970(files: Iterable[InputFile], spec: ReadSpec, time: Time) -> bool:
    """False for a clock that starts with the logs.

    Its milliseconds look like Unix seconds in its second to fourth week, but not throughout.
    """
    if UNITS_PER_SECOND.get(time.format, 1) == 1:
        return False
    for file, values in _first_values(files, spec, time):
        seconds = parse_times(values, time)
        if not len(seconds := seconds[seconds > 0]):
            continue
        if np.median(seconds) >= USUAL_SECONDS[0]:
            return True
        factors = unit_errors(seconds, time.format)
        if np.mean((factors == 1) & (seconds < USUAL_SECONDS[0])) > _STRAY_SHARE:
            return False
        if file.day and np.ptp(np.percentile(seconds * factors, [5, 95])) > _LONGEST_DATED_FILE:
            return False
    return True


def _first_values(
    files: Iterable[InputFile], spec: ReadSpec, time: Time
) -> Iterator[tuple[InputFile, pa.Array]]:
    """The distinct texts of each block that has any."""
    for file in files:
        blocks = read_range(FileRange(file), replace(spec, time=None), _BLOCK_BYTES)
        for block in islice(blocks, _BLOCKS_OF_A_FILE):
            values = pc.unique(block.rows[time.column]).cast(pa.string())
            if len(values := values.filter(pc.not_equal(values, ""))):
                yield file, values
