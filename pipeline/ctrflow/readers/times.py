"""Times in bulk. `transform.times.parse_time` defines them; this is its fast path."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_numpy
from ctrflow.transform.texts import Array
from ctrflow.transform.times import LATEST_SECONDS, UNITS_PER_SECOND, parse_time


def parse_times(values: pa.Array, pattern: str) -> Array:
    """Seconds since 1970 for each string, or NaN."""
    present = pc.if_else(pc.equal(values, ""), None, values)
    if pattern in UNITS_PER_SECOND:
        with suppress(pa.ArrowInvalid):
            seconds = to_numpy(present.cast(pa.float64())) / UNITS_PER_SECOND[pattern]
            return np.where(np.abs(seconds) < LATEST_SECONDS, seconds, np.nan)
    for zone in (None, "UTC") if pattern == "iso" else ():
        with suppress(pa.ArrowInvalid):
            return to_numpy(present.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
    return np.array([parse_time(text, pattern) for text in values.to_pylist()], np.float64)
