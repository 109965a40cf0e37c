"""Whether a column holds times, and in which format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ctrflow.transform.times import parse_time

_TIME_NAME = re.compile(r"\b(time|timestamp|datetime|date|ts|hour|day|at|column \d+)\b")


@dataclass(frozen=True)
class TimeGuess:
    format: str  # the value for `data.time.format`
    doubt: str | None = None  # a sentence for the user, where another reading is possible


def guess_time(name_words: str, distinct: Sequence[str]) -> TimeGuess | None:
    """`name_words` is the column's name in lower-case words, and `distinct` has no empty text."""

    def fits(pattern: str, shape: str, least: float = 0.0) -> bool:
        return len(distinct) > 0 and all(
            re.match(shape, text) and least <= parse_time(text, pattern) < 2.6e9
            for text in distinct
        )

    if fits("iso", r"\d{4}-\d\d-\d\d"):
        return TimeGuess("iso")
    if not _TIME_NAME.search(name_words):
        return None
    shapes = {"%Y%m%d": r"20\d{6}$", "%y%m%d%H": r"\d{8}$", "%Y%m%d%H": r"20\d{8}$"}
    shapes |= {"unix": r"\d{9,10}(\.\d*)?$", "unix_ms": r"\d{12,13}$"}
    return next((TimeGuess(own) for own, shape in shapes.items() if fits(own, shape, 6e8)), None)
