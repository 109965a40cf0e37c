"""One text for each value, whichever program wrote it.

Only spellings that writers give to typed values are changed. Text that may be an id or a version
stays: `007`, `+7`, `1.10`, `12e45678`. A canonical text is its own canonical text.
"""

import json
import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

from .kinds.sequence import BRACKETED_PATTERN
from .values import NUMBER_PATTERN, PADDING, number_text

# Python and Arrow both read these patterns.
WHOLE_PATTERN = r"^(?:-?(0)|(-?[1-9][0-9]*))\.0+$"
UUID_PATTERN = r"^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_BOOLEAN = "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]"
_PADDED = r"-?(?:0|[1-9][0-9]*)\.[0-9]{2,}0"
# A hex id has neither a point nor a sign.
_SCIENTIFIC = r"-?[0-9](?:\.[0-9]+[eE][-+]?|[eE][-+])[0-9]{1,3}"
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]*0"
_TIMESTAMP = (
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]([0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:\.([0-9]+))?"
    r"(?: ?(?:Z|UTC|([-+])([0-9]{2})(?::?([0-9]{2}))?))?"
)
_SECONDS = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)"
_DURATIONS = (  # as pandas and Python print one, and in ISO 8601
    rf"()(-?[0-9]{{1,9}}) days?(?:,? \+?([0-9]{{1,2}}):([0-9]{{2}}):{_SECONDS})?",
    rf"(-?)P(?:(-?[0-9]{{1,9}})D)?(?:T(?:([0-9]{{1,9}})H)?(?:([0-9]{{1,9}})M)?(?:{_SECONDS}S)?)?",
)
OTHERS_PATTERN = (
    f"^(?:{'|'.join([_BOOLEAN, _PADDED, _SCIENTIFIC, _CLOCK, _TIMESTAMP, *_DURATIONS])})$"
)

_MAY_CHANGE = re.compile(  # most texts fail at their first character
    f"(?=[-0-9a-fA-FPTt])(?:{WHOLE_PATTERN}|{OTHERS_PATTERN}|(?=.*[A-F]){UUID_PATTERN})".encode()
)
_PLAIN_BYTES = b"0123456789abcdefghijklmnopqrstuvwxyz_|,;/" + bytes(range(128, 256))
_NANOSECONDS, _DAY = 10**9, 86_400
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,|;]+)""", re.DOTALL)
_CALL = re.compile(r"""\b(?:np\.\w+|Decimal|UUID)\(("[^"]*"|'[^']*'|[^()]*)\)""")
_AS_JSON = {"\\'": "'", '"': '\\"'}
_NULLS = ("None", "null", "NULL", "nan", "NaN", "<NA>")


def is_plain(texts: bytes) -> bool:
    """Whether texts, end to end, are surely canonical. It spares most columns any other work."""
    return not texts.translate(None, _PLAIN_BYTES)


def canonical_text(text: str) -> str:
    if whole := re.match(WHOLE_PATTERN, text):
        return whole[1] or whole[2]
    if re.fullmatch(_BOOLEAN, text) or re.match(UUID_PATTERN, text):
        return text.lower()
    if re.fullmatch(f"{_PADDED}|{_CLOCK}", text):
        return _without_zeros(text)
    if re.fullmatch(_SCIENTIFIC, text):
        return _without_zeros(f"{number:f}") if (number := Decimal(text)) else "0"
    if timestamp := re.fullmatch(_TIMESTAMP, text):
        return _timestamp_text(timestamp)
    return text if (length := nanoseconds_of(text)) is None else duration_text(length)


def canonical_list(text: str, separator: str, *, is_sequence: bool = False) -> str:
    while (items := _printed_items(text, is_sequence=is_sequence)) is not None:
        text = separator.join(items).strip(PADDING)
    items = [item.strip(PADDING) for item in text.split(separator)]
    return separator.join(
        item if separator in (own := canonical_text(item)) else own for item in items
    )


def canonical_cells(
    cells: list[bytes], separator: str | None = None, *, is_sequence: bool = False
) -> list[bytes]:
    """Of a request's column."""

    def has_items_to_change(cell: bytes) -> bool:
        items = map(bytes.strip, cell.split(str(separator).encode()))
        return cell[:1] in b"[{(" or any(map(_MAY_CHANGE.match, items))

    changed = {}
    for cell in filter(has_items_to_change if separator else _MAY_CHANGE.match, set(cells)):
        text = cell.decode(errors="surrogateescape")
        if separator:
            text = canonical_list(text, separator, is_sequence=is_sequence)
        else:
            text = canonical_text(text)
        changed[cell] = text.encode(errors="surrogateescape")
    return list(map(changed.get, cells, cells)) if changed else cells


def text_of_bytes(cell: bytes) -> str:
    """Sixteen bytes are a UUID, unless they are text."""
    with suppress(UnicodeDecodeError):
        if (text := cell.decode()).isprintable():
            return text
    return str(UUID(bytes=cell)) if len(cell) == 16 else cell.decode()


def dense_text(text: str, decimal: str | None = None) -> str | None:
    """As `number_text`, and a duration is its seconds."""
    length = nanoseconds_of(text)
    return number_text(text, decimal) if length is None else str(length / _NANOSECONDS)


def nanoseconds_of(text: str) -> int | None:
    """Of a duration. None for any other text."""
    for pattern in _DURATIONS:
        if (match := re.fullmatch(pattern, text)) and any(match.groups()[1:]):
            sign, days, hours, minutes, seconds = match.groups("0")
            whole, _, fraction = seconds.partition(".")
            total = int(days) * _DAY + int(hours) * 3600 + int(minutes) * 60 + int(whole)
            return (total * _NANOSECONDS + int(fraction.ljust(9, "0"))) * (-1 if sign else 1)
    return None


def duration_text(nanoseconds: int) -> str:
    """`7 days`, or `0 days 00:01:30.5`."""
    seconds, fraction = divmod(nanoseconds, _NANOSECONDS)
    days, seconds = divmod(seconds, _DAY)
    clock = f" {seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    return f"{days} days" + (_without_zeros(clock) if seconds or fraction else "")


def _timestamp_text(match: re.Match[str]) -> str:
    """In UTC. Midnight is the date alone, since pandas writes each for the other."""
    day, clock, fraction, sign, hours, minutes = match.groups("0")
    offset = timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
    try:
        moment = datetime.fromisoformat(f"{day} {clock}") - offset
    except (ValueError, OverflowError):
        return match[0]
    return _without_zeros(f"{moment}.{fraction}").removesuffix(" 00:00:00")


def _without_zeros(text: str) -> str:
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _printed_items(text: str, *, is_sequence: bool) -> list[str] | None:
    """Of a list as Python, JSON, NumPy or PostgreSQL print it. `[deleted]` may be a tag."""
    if not re.match(BRACKETED_PATTERN, text):
        return None
    items = []
    for double, single, bare in _ITEM.findall(_CALL.sub(r"\1", text[1:-1])):
        is_word = bare and not re.fullmatch(f"{NUMBER_PATTERN}|{_BOOLEAN}", bare)
        if bare in _NULLS:
            continue
        if is_word and not is_sequence and (text[0] != "{" or "}" in bare):
            return None
        number = bare if is_word else re.sub(r"\.(?![0-9])", "", bare)  # NumPy prints `1.`
        items.append(number or _unescaped(double or single))
    return items


def _unescaped(item: str) -> str:
    if "\\" in item:
        with suppress(ValueError):  # which is also raised for half of a surrogate pair
            quoted = re.sub(r"""\\'|\\.|\"""", lambda m: _AS_JSON.get(m[0], m[0]), item)
            return str(json.loads(f'"{quoted}"')).encode().decode()
    return item
