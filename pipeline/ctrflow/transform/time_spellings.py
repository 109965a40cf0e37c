"""The spellings of a time that need no pattern, as expressions for both `re` and Arrow's RE2.

They match lower-case text, and their groups are named as strptime's directives are.
"""

import re
from datetime import datetime, timedelta, timezone

_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": 9}
# Hours from UTC, as in RFC 2822. CST is left out, since it is also China's time.
ZONES = dict.fromkeys(["z", "ut", "utc", "gmt"], 0)
ZONES |= {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
LAST_SHORT_YEAR = 68  # of this century, as for strptime

_FRACTION = r"(?:[.,](?P<f>\d{1,6})\d*)?"
_HALF = "(?:[ \xa0\u202f]?(?P<p>[ap])m)?"
_CLOCK = rf"(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d){_FRACTION})?)?{_HALF}"
_ZONE = (
    r"(?: ?(?P<Z>z|utc?|gmt|[ecmp]dt|[emp]st))?"
    r"(?: ?(?P<sign>[-+])(?P<zH>\d\d?)(?::?(?P<zM>\d\d))?(?: [a-z]{3,5}| \(.*\)|\[.*\])?)?"
)
_TIME = rf"(?:(?:[t:_]|,? +(?:at )?){_CLOCK}{_ZONE})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY, _MONTH = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})\.?"

_PLAIN = (
    rf"(?P<Y>\d{{4}})[-/.](?P<m>\d\d?|[a-z]{{3}})[-/.](?P<d>\d\d?){_TIME}",
    rf"\[?{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?(?P<Y>\d{{4}}){_TIME}\]?",
    rf"{_WEEKDAY}{_MONTH}[-/ ]+{_DAY},?[-/ ](?P<Y>\d{{4}}){_TIME}",
    rf"{_WEEKDAY}{_MONTH} +{_DAY} {_CLOCK}{_ZONE} (?P<Y>\d{{4}})",
    rf"{_WEEKDAY}{_DAY}[- ]{_MONTH}[- ](?P<y>\d\d){_TIME}",
    rf"(?P<Y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)t(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d)?{_FRACTION}{_ZONE}",
)
# By whether the day comes before the month in a date of numbers. None reads no such date.
SPELLINGS: dict[bool | None, tuple[str, ...]] = {
    None: _PLAIN,
    True: (rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<Y>\d{{4}}){_TIME}", *_PLAIN),
    False: (rf"(?P<m>\d\d?)[-/.](?P<d>\d\d?)[-/.](?P<Y>\d{{4}}){_TIME}", *_PLAIN),
}
_COMPILED = {key: [re.compile(own, re.ASCII) for own in some] for key, some in SPELLINGS.items()}
_UTC = timezone.utc  # noqa: UP017 (older Triton images have Python 3.10)


def read_spelling(text: str, day_first: bool | None) -> datetime:
    """Raises ValueError if the text is no time."""
    lower = text.lower()
    for spelling in _COMPILED[day_first]:
        if match := spelling.fullmatch(lower):
            return _moment({name: own for name, own in match.groupdict().items() if own})
    if text[4:5] != "-":  # the form without dashes would also match plain numbers
        raise ValueError(text)
    return datetime.fromisoformat(re.sub(r"Z$| UTC$", "+00:00", text))


def _moment(parts: dict[str, str]) -> datetime:
    year, short, day, hour, minute, second, hours, minutes = (
        int(parts.get(name, 0)) for name in ("Y", "y", "d", "H", "M", "S", "zH", "zM")
    )
    if "y" in parts:
        year = short + (2000 if short <= LAST_SHORT_YEAR else 1900)
    if minutes > 59 or ("p" in parts and hour > 12):
        raise ValueError(parts)
    if "p" in parts:
        hour = hour % 12 + 12 * (parts["p"] == "p")
    zone = None
    if "sign" in parts:
        zone = timezone(timedelta(hours=hours, minutes=minutes) * int(parts["sign"] + "1"))
    elif "Z" in parts:
        zone = timezone(timedelta(hours=ZONES[parts["Z"]]))
    micros = int(parts.get("f", "").ljust(6, "0"))
    return datetime(year, MONTHS.get(parts["m"], 0), day, hour, minute, second, micros, zone)


def names_utc(pattern: str) -> bool:
    """strptime gives a time no zone for `%Z`, or for a zone that is spelled out in the pattern."""
    return bool(re.search(r"%Z|(Z|UTC|GMT)$", pattern))


def read_pattern(text: str, pattern: str) -> datetime:
    moment = datetime.strptime(text, pattern)
    return moment.replace(tzinfo=_UTC) if not moment.tzinfo and names_utc(pattern) else moment


def swappable_patterns(text: str) -> tuple[str, str] | None:
    """For a date of numbers that ends in the year: the patterns with day and with month first."""
    date = re.match(r"\d\d?([-/.])\d\d?([-/.])(\d{4}|\d\d)(?!\d)", text)
    if not date:
        return None
    clock = text[date.end() :]
    for part, directive in (
        (r"(?<=\d)( ?)(Z|[-+]\d\d:?\d\d)$", r"\1%z"),
        (r"(?i)[ap]m\b", "%p"),
        (r"\d+", "%I" if re.search(r"(?i)[ap]m\b", clock) else "%H"),
        *((r"\d+", own) for own in ("%M", "%S", "%f")),
    ):
        clock = re.sub(part, directive, clock, count=1)
    rest = date[2] + ("%Y" if len(date[3]) == 4 else "%y") + clock
    return f"%d{date[1]}%m{rest}", f"%m{date[1]}%d{rest}"
