"""One column of a sample, and the role that is proposed for it."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ctrflow.transform.texts import Array
from ctrflow.transform.values import canonical_integer, number_text

MARKERS = ("?", "NA", "N/A", "n/a", "null", "NULL", "None", "\\N", "-", "#N/A")
_MOST_STRAYS = 3
_TYPED_NAME = re.compile(r"(?s)(.+):(token|float|token_seq|float_seq)")  # as RecBole's are

Kind = Literal[
    "dense", "categorical", "multi_valued", "sequences", "vectors", "position", "time", "none"
]


@dataclass(frozen=True)
class Role:
    kind: Kind  # its key under `data`
    reason: str
    setting: Any = None  # a list's separator, a sequence's entry, or a time's format
    doubt: str | None = None
    may_be_key: bool = False  # of a join, though it is no category


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    texts: Array
    decimal: str = "."
    is_list: bool = False  # by its type in Parquet or JSON

    @cached_property
    def declared_type(self) -> str | None:
        typed = _TYPED_NAME.fullmatch(self.name)
        return typed[2] if typed else None

    @cached_property
    def bare_name(self) -> str:
        return self.name.rpartition(":")[0] if self.declared_type else self.name

    @cached_property
    def words(self) -> str:
        """`userId` and `USER_ID` as `user id`."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", self.bare_name)
        return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

    def is_named(self, pattern: str) -> bool:
        """Whether whole words of its name match."""
        return bool(re.search(rf"\b(?:{pattern})\b", self.words))

    @cached_property
    def distinct(self) -> list[str]:
        return sorted(set(self.texts.tolist()) - {"", *MARKERS})

    @cached_property
    def groups(self) -> Array:
        """A number for each row, which rows with the same text share."""
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(text, len(seen)) for text in self.texts.tolist()])

    @property
    def is_full(self) -> bool:
        return len(self.distinct) > int(self.groups.max())

    @cached_property
    def grouped(self) -> dict[str, str]:
        """Its numbers with thousands marks, and each without. `101,205` alone may list two ids."""
        marks = "[.' \u00a0\u202f]" if self.decimal == "," else "[,' \u00a0\u202f]"
        shape = re.compile(rf"[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{self.decimal}]\d*)?")
        found = [] if self.is_list else [*filter(shape.fullmatch, self.distinct)]
        is_sure = any(self.decimal in text or not text[:3].isdigit() for text in found)
        return {text: re.sub(marks, "", text) for text in found if is_sure}

    @cached_property
    def _readings(self) -> dict[str, float | None]:
        """Each text's number. Empty unless all have one, or all but a few among fractions."""
        found: dict[str, float | None] = {}
        spare = min(len(self.distinct) // 20, _MOST_STRAYS)
        for text in self.distinct:
            if text.lower() in ("nan", "inf", "-inf"):
                continue
            own = self.grouped.get(text, text)
            number = not text.isalpha() and (
                number_text(own, self.decimal) or number_text(own.replace(self.decimal, "."))
            )
            found[text] = float(number) if number else None
            if (spare := spare - (not number)) < 0:
                return {}
        has_fractions = sum(bool(own and own % 1) for own in found.values()) > len(found) / 4
        return found if has_fractions or None not in found.values() else {}

    @cached_property
    def numbers(self) -> Array | None:
        """Each row's number or NaN, if the column holds numbers."""
        found = self._readings
        return np.array([found.get(text) for text in self.texts.tolist()], float) if found else None

    @cached_property
    def strays(self) -> list[str]:
        """The few texts among its fractions, such as `#DIV/0!` or a unit."""
        return [text for text, number in self._readings.items() if number is None]

    @cached_property
    def markers(self) -> set[str]:
        """Among text only `?` is taken for missing: `NA` may be North America."""
        found = set(self.texts.tolist()).intersection(MARKERS)
        return {*found, *self.strays} if self.numbers is not None else found & {"?", "\\N"}

    @cached_property
    def is_whole(self) -> bool:
        return all(canonical_integer(text) is not None or text == "nan" for text in self.distinct)
