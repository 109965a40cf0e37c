"""Whether a column holds times, and in which format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ctrflow.errors import quoted
from ctrflow.transform.time_spellings import swappable_patterns
from ctrflow.transform.times import UNITS_PER_SECOND, USUAL_SECONDS, parse_time, readings

_TIME_NAME = re.compile(
    r"\b(time|timestamp|datetime|date|dt|ts|epoch|hour|day|at|when|created|column \d+)\b"
    r"|(time|timestamp|date)$"
)
# Whole numbers that spell a date. They are tried before Unix times, which some of them also are.
_DIGITS = {
    "%Y%m%d": r"(19|20)\d{6}",
    "%y%m%d%H": r"\d{8}",
    "%Y%m%d%H": r"20\d{8}",
    "%Y%m%d%H%M": r"20\d{10}",
    "%Y%m%d%H%M%S": r"20\d{12}",
    "%Y%m%d%H%M%S%f": r"20\d{15}",
}
_MOST_TRIED = 2000


@dataclass(frozen=True)
class TimeGuess:
    format: str  # the value for `data.time.format`
    doubt: str | None = None  # a sentence for the user, where another reading is possible


def guess_time(name_words: str, distinct: Sequence[str]) -> TimeGuess | None:
    """`name_words` is the column's name in lower-case words, and `distinct` has no empty text."""
    texts = distinct[:: len(distinct) // _MOST_TRIED + 1]

    def fits(pattern: str, shape: str = ".*", least: float = USUAL_SECONDS[0]) -> bool:
        return all(
            re.fullmatch(shape, text) and least <= parse_time(text, pattern) < USUAL_SECONDS[1]
            for text in texts
        )

    if not len(texts):
        return None
    if fits("iso", least=0):
        return TimeGuess("iso")
    # A version such as 1.2.10 has this shape too, so a short year needs a fitting name or a clock.
    is_named = bool(_TIME_NAME.search(name_words))
    if (patterns := swappable_patterns(texts[0])) and (is_named or re.search("%[YM]", patterns[0])):
        return _of_swappable([own for own in patterns if fits(own, least=0)], texts)
    if not is_named:
        return None
    shapes = _DIGITS | dict.fromkeys(UNITS_PER_SECOND, ".*")
    return next((TimeGuess(own) for own, shape in shapes.items() if fits(own, shape)), None)


def _of_swappable(patterns: list[str], texts: Sequence[str]) -> TimeGuess | None:
    if len(patterns) < 2:
        return TimeGuess(patterns[0]) if patterns else None

    def span(pattern: str) -> float:
        seconds = [parse_time(text, pattern) for text in texts]
        return max(seconds) - min(seconds)

    differing = (own for own in texts if len({parse_time(own, p) for p in patterns}) > 1)
    example = next(differing, texts[0])
    return TimeGuess(
        min(patterns, key=span),  # logs hold days in a row, and not one day of each month
        f"{quoted(example)} reads two ways: {' or '.join(readings(example))}. "
        "Check data.time.format.",
    )
