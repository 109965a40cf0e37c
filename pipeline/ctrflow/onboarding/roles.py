"""Guessing what one column is, from its name and a sample of its values."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ctrflow.transform.kinds.vector import parse_vector
from ctrflow.transform.texts import Array
from ctrflow.transform.times import parse_time
from ctrflow.transform.values import NUMBER_PATTERN, canonical_integer

MARKERS = ("?", "NA", "N/A", "n/a", "null", "NULL", "None", "\\N", "-", "#N/A")
_ID_NAME = re.compile(r"\b(id|uid|uuid|guid|key|code|zip|hash|user|item|ad|movie|sku|c \d+)$")
_ROW_NAME = re.compile(r"(id|index|idx|row|row (id|number)|unnamed 0)")
_TIME_NAME = re.compile(r"\b(time|timestamp|datetime|date|ts|hour|day|at|column \d+)\b")
_FEW_VALUES = 12
_MIN_ROWS = 20
_SEEN_VECTORS = 200

Kind = Literal[
    "dense", "categorical", "integer", "multi_valued", "vector", "position", "time", "none"
]


@dataclass(frozen=True)
class Role:
    kind: Kind
    detail: str = ""  # the separator, the time format, or why the column is left out


ROW_ID = Role("none", "nearly every row has its own value, as with a row id")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    texts: Array
    decimal: str = "."

    @cached_property
    def words(self) -> str:
        """`userId` and `USER_ID` as `user id`."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

    @cached_property
    def distinct(self) -> list[str]:
        return sorted(set(self.texts.tolist()) - {"", *MARKERS})

    @cached_property
    def numbers(self) -> Array | None:
        """Each row's number or NaN, if the column holds numbers."""
        spelt = {text: text.replace(self.decimal, ".") for text in self.distinct}
        spelt = {
            raw: text for raw, text in spelt.items() if text.lower() not in ("nan", "inf", "-inf")
        }
        if not spelt or not all(re.match(NUMBER_PATTERN, text) for text in spelt.values()):
            return None
        return np.array([float(spelt.get(text, "nan")) for text in self.texts.tolist()])

    @cached_property
    def markers(self) -> set[str]:
        """Among text only `?` is taken for missing: `NA` may be North America."""
        found = set(self.texts.tolist()).intersection(MARKERS)
        return found if self.numbers is not None else found & {"?", "\\N"}

    @property
    def is_whole(self) -> bool:
        return all(canonical_integer(text) is not None for text in self.distinct)


def guess_role(column: Column, *, is_list: bool) -> Role:
    distinct, rows = column.distinct, len(column.texts)
    if not distinct:
        return Role("none", "it is empty")
    if len(set(column.texts.tolist())) == 1 and rows >= _MIN_ROWS:
        return Role("none", "it has one value")
    if _holds_vectors(column):
        return Role("vector")
    if is_list:
        return Role("multi_valued", "|")
    if pattern := _time_format(column):
        return Role("time", pattern)
    if separator := _item_separator(column):
        return Role("multi_valued", separator)
    if _is_row_id(column):
        return ROW_ID
    if column.numbers is None or not (column.is_whole and _holds_codes(column)):
        return Role("categorical" if column.numbers is None else "dense")
    return Role("integer" if any("." in text for text in distinct) else "categorical")


def _holds_vectors(column: Column) -> bool:
    """Lists of numbers, nearly all of one length, and not all whole."""
    if column.numbers is not None:
        return False
    texts = column.distinct[:: -(-len(column.distinct) // _SEEN_VECTORS)]
    try:
        vectors = [own for own in map(parse_vector, texts) if len(own)]
    except ValueError:
        return False
    return any(
        length > 1 and count >= 0.9 * len(vectors)
        for length, count in Counter(map(len, vectors)).items()
    ) and any((own != np.rint(own)).any() for own in vectors)


def _is_row_id(column: Column) -> bool:
    rows, numbers = len(column.texts), column.numbers
    if _ROW_NAME.fullmatch(column.words) and len(column.distinct) == rows:
        return True
    if rows < _MIN_ROWS or len(column.distinct) < 0.98 * rows:
        return False
    if numbers is None or not column.is_whole:
        return numbers is None
    counts_up = np.mean(np.diff(numbers) > 0) > 0.95
    fills_its_range = np.nanmax(numbers) - np.nanmin(numbers) < 2 * rows
    return bool(counts_up or fills_its_range or _holds_codes(column))


def _holds_codes(column: Column) -> bool:
    """Whether whole numbers name things, and do not count them."""
    assert column.numbers is not None
    if re.fullmatch(r"i \d+", column.words):  # Criteo's counts
        return False
    low, high, distinct = np.nanmin(column.numbers), np.nanmax(column.numbers), len(column.distinct)
    is_numbering = distinct > 200 and 0 <= low <= 1 and distinct > 0.8 * high
    return bool(
        _ID_NAME.search(column.words)
        or distinct <= min(_FEW_VALUES, len(column.texts) / 4)
        or high > 1e15
        or any(re.match(r"0\d", text) for text in column.distinct)
        or (is_numbering and column.words.startswith("column "))
    )


def _time_format(column: Column) -> str | None:
    def fits(pattern: str, shape: str, least: float = 0.0) -> bool:
        return all(
            re.match(shape, text) and least <= parse_time(text, pattern) < 2.6e9
            for text in column.distinct
        )

    if fits("iso", r"\d{4}-\d\d-\d\d"):
        return "iso"
    if not _TIME_NAME.search(column.words):
        return None
    shapes = {"%Y%m%d": r"20\d{6}$", "%y%m%d%H": r"\d{8}$", "%Y%m%d%H": r"20\d{8}$"}
    shapes |= {"unix": r"\d{9,10}(\.\d*)?$", "unix_ms": r"\d{12,13}$"}
    return next((pattern for pattern, shape in shapes.items() if fits(pattern, shape, 6e8)), None)


def _item_separator(column: Column) -> str | None:
    """Items recur across cells, which the parts of a title or an address do not."""
    for separator in "|;," if column.numbers is None else "":
        lists = [text.split(separator) for text in column.distinct if separator in text]
        items = [item.strip() for parts in lists for item in parts]
        recur = len(set(items)) <= 0.7 * len(items) or not set(items).isdisjoint(column.distinct)
        if len(lists) >= 0.3 * len(column.distinct) and recur:
            return separator
    return None
