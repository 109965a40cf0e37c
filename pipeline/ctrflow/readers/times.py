"""Times in bulk. `transform.times.Time.parse` defines them; this is its fast path."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_numpy
from ctrflow.transform.texts import Array
from ctrflow.transform.time_spellings import LAST_SHORT_YEAR, MONTHS, SPELLINGS, ZONES, names_utc
from ctrflow.transform.times import (
    LATEST_SECONDS,
    UNITS_PER_SECOND,
    Time,
    is_typed_text,
    read_time,
    typed_date_separator,
)

_FEW = 32  # values, which Python reads sooner than Arrow compiles an expression
_DIRECTIVES = {"%Y": r"(?P<Y>\d{4})", "%y": r"(?P<y>\d\d)", "%f": r"(?P<f>\d{1,6})"}
_DIRECTIVES |= {"%b": "(?P<m>[a-z]{3})", "%I": "(?P<H>1[0-2]|0?[1-9])", "%p": "(?P<p>[ap])m"}
_DIRECTIVES |= {f"%{name}": rf"(?P<{name}>\d\d?)" for name in "mdHMS"}

Read = tuple[Array, Array]  # as from `read_time`


def parse_times(values: pa.Array, time: Time) -> Array:
    """Seconds since 1970 for each string, or NaN."""
    seconds, is_local = np.full(len(values), np.nan), np.zeros(len(values), bool)
    left = np.flatnonzero(to_numpy(pc.not_equal(values, "")))
    for read in _readers(time, values[left[0]].as_py()) if len(left) > _FEW else ():
        with suppress(pa.ArrowInvalid):
            seconds[left], is_local[left] = read(values.take(left))
            if len(left := left[np.isnan(seconds[left])]) <= _FEW:
                break
    for at, text in zip(left.tolist(), values.take(left).to_pylist(), strict=True):
        seconds[at], is_local[at] = read_time(text, time.format, time.day_first)
    return time.moments(seconds, is_local)


def with_typed_meaning(texts: pa.Array, kind: pa.DataType, time: Time) -> pa.Array:
    """Keeps a typed column's meaning in its text, which is what a request or the gate reads."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if time.zone and pa.types.is_timestamp(kind) and kind.tz:  # written in UTC, without saying so
        texts = pc.replace_substring_regex(texts, r"(\d)$", r"\1Z")
    if pa.types.is_temporal(kind) and (separator := typed_date_separator(time.format)) != "-":
        texts = pc.replace_substring(texts, "-", separator)
    return texts


def _readers(time: Time, first: str) -> Iterator["partial[Read]"]:
    """Each reads what it can. The first value tells which are worth a pass over all."""
    if time.format == "iso" or (is_typed_text(first, time.format) and "%" not in time.format):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                _cast(zone, pa.array([first]))
                yield partial(_cast, zone)
        for spelling in SPELLINGS[time.day_first] if time.format == "iso" else ():
            if re.fullmatch(spelling, first.lower()):
                yield partial(_extract, spelling, False)
    elif time.format in UNITS_PER_SECOND:
        yield partial(_numbers, UNITS_PER_SECOND[time.format])
    elif is_typed_text(first, time.format) and not time.format.startswith("%Y-"):
        yield from (partial(_cast, zone) for zone in (None, "UTC"))
    elif spelling := _as_spelling(time.format):
        yield partial(_extract, spelling, names_utc(time.format))


def _numbers(units: int, values: pa.Array) -> Read:
    seconds = to_numpy(values.cast(pa.float64())) / units
    return np.where(np.abs(seconds) < LATEST_SECONDS, seconds, np.nan), np.zeros(len(values), bool)


def _cast(zone: str | None, values: pa.Array) -> Read:
    micros = to_numpy(values.cast(pa.timestamp("us", zone)).cast(pa.int64()))
    return micros / 1e6, np.full(len(values), zone is None)


def _as_spelling(pattern: str) -> str:
    """Empty unless the pattern has a whole date, and only the usual directives."""
    parts = re.findall(r"%.?|[^%]", pattern)
    if any(part.startswith("%") and part not in _DIRECTIVES for part in parts):
        return ""
    spelling = "".join(_DIRECTIVES.get(part) or re.escape(part.lower()) for part in parts)
    names = re.findall(r"\?P<(\w)>", spelling.replace("<Y>", "<y>"))
    is_date = {"y", "m", "d"} <= set(names) and len(set(names)) == len(names)
    if not is_date or ("%I" in parts) != ("%p" in parts):
        return ""
    is_packed = re.search(r"%[^bp][%\d]|\d%", pattern)  # only widths then tell the numbers apart
    return spelling.replace(r"\d\d?", r"\d\d") if is_packed else spelling


def _extract(spelling: str, is_utc: bool, values: pa.Array) -> Read:
    found = pc.extract_regex(pc.ascii_lower(values), f"^(?:{spelling})$")
    parts = {
        own.name: column.fill_null("")
        for own, column in zip(found.type, found.flatten(), strict=True)
    }

    def has(name: str) -> Array:
        return to_numpy(pc.not_equal(parts[name], "")) if name in parts else np.zeros(1, bool)

    def number(name: str) -> Array:
        if not has(name).any():
            return np.zeros(1, np.int64)
        digits = pc.ascii_rpad(parts[name], 6 if name == "f" else 1, "0")
        return to_numpy(digits.cast(pa.int64()))

    def named(name: str, meanings: dict[str, int]) -> Array:
        if not has(name).any():
            return np.zeros(1, np.int64)
        places = pc.index_in(parts[name], pa.array(list(meanings))).fill_null(-1)
        return np.array([*meanings.values(), 0])[to_numpy(places)]

    year, short, day, hour, minute, second, zone_hours, zone_minutes = map(
        number, ("Y", "y", "d", "H", "M", "S", "zH", "zM")
    )
    year = np.where(has("y"), short + np.where(short <= LAST_SHORT_YEAR, 2000, 1900), year)
    month = named("m", MONTHS)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = ((months + n).astype("datetime64[D]").astype(np.int64) for n in (0, 1))
    is_valid = (year > 0) & (month > 0) & (day > 0) & (day <= following - first)
    is_valid = is_valid & (hour <= np.where(has("p"), 12, 23)) & (minute < 60) & (second < 60)
    is_valid = is_valid & (zone_hours < 24) & (zone_minutes < 60)
    hour = np.where(has("p"), hour % 12 + named("p", {"p": 12}), hour)
    written = named("sign", {"+": 1, "-": -1}) * (zone_hours * 60 + zone_minutes)
    offset = np.where(has("sign"), written, named("Z", ZONES) * 60)
    minutes = ((first + day - 1) * 24 + hour) * 60 + minute - offset
    micros = (minutes * 60 + second) * 10**6 + number("f")
    return np.where(is_valid, micros / 1e6, np.nan), ~(has("sign") | has("Z") | is_utc)
