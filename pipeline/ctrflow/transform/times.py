"""What a cell's text means as a time, and the calendar features of a time."""

import math
import re
from datetime import datetime, timezone

import numpy as np

from .texts import Array
from .values import NUMBER_PATTERN

UNITS_PER_SECOND = {"unix": 1, "unix_ms": 1000}
# The year 5138. Anything later is a count of milliseconds that was declared as seconds.
LATEST_SECONDS = 1e11


def parse_time(text: str, pattern: str) -> float:
    """Seconds since 1970, or NaN if the text is no such time. A time without a zone is UTC."""
    if pattern in UNITS_PER_SECOND:
        is_number = re.match(NUMBER_PATTERN, text)
        seconds = float(text) / UNITS_PER_SECOND[pattern] if is_number else math.nan
        return seconds if abs(seconds) < LATEST_SECONDS else math.nan
    try:
        if pattern != "iso":
            moment = datetime.strptime(text, pattern)
        elif text[4:5] == "-":  # the form without dashes would also match plain numbers
            moment = datetime.fromisoformat(re.sub(r"Z$| UTC$", "+00:00", text))
        else:
            return math.nan
    except ValueError:
        return math.nan
    utc = timezone.utc  # noqa: UP017 (older Triton images have Python 3.10)
    return (moment if moment.tzinfo else moment.replace(tzinfo=utc)).timestamp()


def time_feature(seconds: Array, feature: str) -> Array:
    """The UTC hour (0 to 23) or weekday (Monday is 0), and -1 where the time is missing."""
    known = np.isfinite(seconds)
    hours = np.floor(np.where(known, seconds, 0) / 3600).astype(np.int64)
    thursday = 3  # the weekday of 1 January 1970
    return np.where(known, hours % 24 if feature == "hour" else (hours // 24 + thursday) % 7, -1)
