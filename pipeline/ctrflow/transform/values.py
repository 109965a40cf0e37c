"""What a single cell's text means."""

import math
import re

import numpy as np

PADDING = " \t\r\n\v\f"  # what bytes.strip() removes
INTEGER_PATTERN = r"^(?:\+|(-))?0*([0-9]+?)(?:\.0*)?$"
NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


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


def numbers_among(markers: list[str]) -> list[float]:
    """The markers of missing values that are numbers, such as -999."""
    numbers = []
    for marker in markers:
        try:
            numbers.append(float(marker))
        except ValueError:
            continue
    return numbers
