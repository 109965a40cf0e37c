"""What a single cell's text means."""

import math
import re

import numpy as np

PADDING = " \t\r\n\v\f"  # what bytes.strip() removes
INTEGER_PATTERN = r"^(?:\+|(-))?0*([0-9]+?)(?:\.0*)?$"
NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"

_CURRENCY = r"[A-Z]{0,2}\$|[£¥€₩₪₫₱₴₹₺₽฿]"
_MONEY = re.compile(
    rf"([-+\u2212]?)(?:({_CURRENCY})\s?(-?))?([0-9.,][0-9.,'\s]*?)(?(2)|\s?({_CURRENCY}))"
)
_AMOUNTS = {  # by decimal mark. India groups by two digits above the thousands
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}'\s][0-9]{{2,3}})*[{other}'\s][0-9]{{3}})"
        rf"(?:[{mark}]([0-9]+))?"
    )
    for mark, other in (".,", ",.")
}
_WRITTEN_WITH_A_POINT = ("$", "US$", "£", "¥", "₩", "₹")


def scalar_text(value: object) -> str:
    """A whole float is an integer: a null turns a pandas column of ids into floats."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def canonical_integer(text: str) -> str | None:
    """`260` for `260.0`, `+260` and `0260`. None if the text is no integer."""
    match = re.match(INTEGER_PATTERN, text)
    if not match:
        return None
    return "0" if match[2] == "0" else (match[1] or "") + match[2]


def canonical_bytes(text: bytes) -> bytes | None:
    if text.isdigit() and not text.startswith(b"0"):
        return text
    number = canonical_integer(text.decode(errors="replace"))
    return None if number is None else number.encode()


def number_text(text: str, decimal: str | None = None) -> str | None:
    """`1200.50` for `£1,200.50`, `1` for `True`, and a plain number as it is. Otherwise None.

    An amount shows its own decimal mark. `decimal` settles one that reads two ways: `€1.200`.
    """
    if re.match(NUMBER_PATTERN, text):
        return text
    if text.lower() in ("true", "false"):
        return str(int(text.lower() == "true"))
    if not (money := _money(text)):
        return None
    readings = {
        mark: re.sub("[^0-9]", "", match[1]) + (f".{match[2]}" if match[2] else "")
        for mark, pattern in _AMOUNTS.items()
        if (match := pattern.fullmatch(money[4]))
    }
    if len(set(readings.values())) > 1:
        usual = "." if currency_of(text) in _WRITTEN_WITH_A_POINT else ""
        amount = readings.get(decimal or usual)
    else:
        amount = next(iter(readings.values()), None)
    is_negative = money[1] not in ("", "+") or money[3] or text.startswith("(")
    return amount and ("-" if is_negative else "") + amount


def currency_of(text: str) -> str | None:
    """The sign of an amount of money."""
    money = _money(text)
    return (money[2] or money[5]) if money else None


def _money(text: str) -> re.Match[str] | None:
    """Accountants put a negative amount in brackets."""
    return _MONEY.fullmatch(text[1:-1] if text[:1] + text[-1:] == "()" else text)


def numbers_among(markers: list[str]) -> list[float]:
    """The markers of missing values that are numbers, such as -999."""
    numbers = []
    for marker in markers:
        try:
            numbers.append(float(marker))
        except ValueError:
            continue
    return numbers
