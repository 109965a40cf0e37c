"""What a cell's text means as a time, and the calendar features of a time."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from .texts import Array
from .time_spellings import read_pattern, read_spelling, swappable_patterns
from .values import NUMBER_PATTERN
from .zones import Zone

UNITS_PER_SECOND = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6, "unix_ns": 10**9}
_UNIT_NAMES = {"unix": "", "unix_ms": "milli", "unix_us": "micro", "unix_ns": "nano"}
# The year 5138. Anything later is a count of milliseconds that was declared as seconds.
LATEST_SECONDS = 1e11
USUAL_SECONDS = 6e8, 2.6e9  # from 1989 to 2052
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Time:
    """A column of times, and how it is read."""

    column: str
    format: str
    features: dict[str, str] = field(default_factory=dict)  # `hour` or `weekday`, by derived column
    zone: Zone | None = None
    day_first: bool | None = None  # in a date such as 03/04/2026, if the training rows tell
    since_1970: bool = False  # the numbers are known not to count from the logs' own start

    @classmethod
    def of(cls, raw: dict[str, Any]) -> "Time":
        return replace(cls(**raw), zone=Zone.of(raw.get("zone")))

    def as_json(self) -> dict[str, Any]:
        """Later keys are left out while they have their defaults, so that fingerprints stay."""
        later = {"zone": None, "day_first": None, "since_1970": False}
        return {key: own for key, own in asdict(self).items() if own is not later.get(key, ...)}

    def parse(self, texts: Sequence[str]) -> Array:
        """Seconds since 1970 for each text, or NaN."""
        read = np.array([read_time(text, self.format, self.day_first) for text in texts], float)
        seconds, is_local = read.reshape(-1, 2).T
        return self.moments(seconds, is_local > 0)

    def moments(self, seconds: Array, is_local: Array) -> Array:
        """From what `read_time` gives."""
        if self.since_1970:
            seconds = np.where(unit_errors(seconds, self.format) > 1, np.nan, seconds)
        return np.where(is_local, self.zone.moments(seconds), seconds) if self.zone else seconds

    def feature(self, seconds: Array, feature: str) -> Array:
        """The hour (0 to 23) or weekday (Monday is 0), and -1 where the time is missing."""
        known = np.isfinite(seconds)
        local = self.zone.local(seconds) if self.zone else seconds
        hours = np.floor(np.where(known, local, 0) / 3600).astype(np.int64)
        thursday = 3  # the weekday of 1 January 1970
        return np.where(
            known, hours % 24 if feature == "hour" else (hours // 24 + thursday) % 7, -1
        )

    def problem(self, text: str) -> str:
        """Why a text is refused, to follow "which"."""
        refused = f"is not a time in {self.format} form"
        if (unit := likely_unit(text)) and unit != self.format:
            return (
                f"{refused}, and looks like {_UNIT_NAMES[unit]}seconds since 1970, whose format "
                f"is {unit} (check data.time.format)"
            )
        dates = readings(text)
        if len(dates) > 1 and self.format == "iso":
            return f"may be {' or '.join(dates)} (set data.time.format to one of them)"
        if dates and self.day_first is not None:
            order = "day" if self.day_first else "month"
            return f"can only be {dates[0]}, but other rows have the {order} first"
        likely = f", and may be {' or '.join(dates)}" if dates else ""
        return f"{refused}{likely} (check data.time.format)"


def read_time(text: str, pattern: str, day_first: bool | None = None) -> tuple[float, bool]:
    """Seconds since 1970 or NaN, and whether they are on a local clock, as no zone is written."""
    if pattern in UNITS_PER_SECOND and re.match(NUMBER_PATTERN, text):
        seconds = float(text) / UNITS_PER_SECOND[pattern]
        return seconds if abs(seconds) < LATEST_SECONDS else math.nan, False
    if "%" in pattern:
        with suppress(ValueError):
            return _seconds(read_pattern(text, pattern))
    if pattern == "iso" or is_typed_text(text, pattern):
        with suppress(ValueError):
            return _seconds(read_spelling(text, day_first))
    return math.nan, False


def _seconds(moment: datetime) -> tuple[float, bool]:
    since = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())
    return since.total_seconds(), moment.tzinfo is None


def parse_time(text: str, pattern: str) -> float:
    """Seconds since 1970, or NaN if the text is no such time. A time without a zone is UTC."""
    return read_time(text, pattern)[0]


def typed_date_separator(pattern: str) -> str:
    """In the text of a typed value, which a pattern must not read with day and month swapped."""
    return "/" if pattern.startswith("%Y-%d") else "-"


def is_typed_text(text: str, pattern: str) -> bool:
    """A typed column's text is read whatever the format, also when a request brings it."""
    return text[4:5] == text[7:8] == typed_date_separator(pattern)


def unit_errors(seconds: Array, pattern: str) -> Array:
    """The factor that would move each time from early 1970 to a usual year, or else 1."""
    factors = np.ones(len(seconds))
    for units in UNITS_PER_SECOND.values():
        if (factor := UNITS_PER_SECOND.get(pattern, 1) / units) > 1:
            first, last = (own / factor for own in USUAL_SECONDS)
            factors[(seconds >= first) & (seconds < last)] = factor
    return factors


def likely_unit(text: str) -> str | None:
    """The format in which a number is a time of a usual year."""
    first, last = USUAL_SECONDS
    number = float(text) if re.match(NUMBER_PATTERN, text) else 0
    return next((own for own, n in UNITS_PER_SECOND.items() if first <= number / n < last), None)


def readings(text: str) -> list[str]:
    """The dates that one such as 03/04/2026 can be, each with its format."""
    found = []
    for pattern, order in zip(swappable_patterns(text) or (), ("day", "month"), strict=False):
        with suppress(ValueError, re.error):
            found.append(f'{datetime.strptime(text, pattern).date()} ({order} first: "{pattern}")')
    return found
