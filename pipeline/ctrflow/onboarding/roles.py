"""Guessing what one column is, from its name and a sample of its values."""

import re
from dataclasses import replace

import numpy as np

from ctrflow.errors import listed, quoted
from ctrflow.onboarding.column import Column, Role
from ctrflow.onboarding.lists import list_role
from ctrflow.onboarding.times import guess_time
from ctrflow.onboarding.whole_numbers import AMOUNT_NAME, CODE_NAME, ID_NAME, whole_number_role
from ctrflow.transform.texts import Array
from ctrflow.transform.times import USUAL_SECONDS, parse_time

_ROW_NAME = re.compile(r"(id|index|idx|row|row (id|number)|unnamed 0)")
_REQUEST_NAME = (
    r"^(request|req|impression|imp|display|srch|search|auction|bid|event|log|trace|page ?view|pv)"
    r" ?(id|uuid)$"
)
_RECURRING_NAME = r"(user|visitor|reviewer|customer|device|item|product) ?(id)?|uid|asin"
_CLOCK_NAME = r"^(ts|time|time ?stamp|date ?time|date)$"
_DATE_LIKE = re.compile(r"(\w{1,9}\W{1,2}){2}(?<=[ ./-])(19|20)\d\d( \d\d?:.*)?")
_CLOCK = re.compile(r"\d\d?(:\d\d){1,2}(\.\d+)?( ?[AP]M)?")
_WITH_A_UNIT = re.compile(r"-?\d[\d.,]* ?(%|[A-Za-z]{1,4})")
_MIN_ROWS = 20
# Ids of ten digits often count up from 1,000,000,000, which is in 2001, and hashes fill 31 bits.
_UNNAMED_SECONDS = (1.1e9, 2.1e9)

UNNAMED_TIME = "its numbers read as times"
ROW_ID = Role(
    "none", "nearly every row has its own value, as with a row id or free text", may_be_key=True
)


def guess_role(column: Column, target: Array | None) -> Role:
    """`target` is each row's label. A side table has none, and its ids need not recur."""
    if not column.distinct:
        return Role("none", "it is empty")
    if not column.groups.any() and len(column.texts) >= _MIN_ROWS:
        return Role("none", "it has one value")
    if not column.is_list and (time := guess_time(column.words, column.distinct)):
        return Role("time", "its values are times", time.format, time.doubt)
    if role := _unnamed_time(column) or list_role(column):
        return role
    if column.is_named(_CLOCK_NAME) and len(column.distinct) > 31:
        if _counts_seconds(column):
            doubt = "it is taken for seconds since the logs began. If not, change data.time.format"
            return Role("time", "its values are times", "unix", doubt)
        doubt = "if it is the rows' time, name it in data.time with its format, and split by time"
        return Role("none", "it is named like a time, but holds no dates", doubt=doubt)
    if target is not None and column.is_named(_REQUEST_NAME) and _is_short_lived(column):
        return Role(
            "none", "it names a request, and no later request has the same", may_be_key=True
        )
    if _is_row_id(column, in_logs=target is not None):
        return ROW_ID
    if column.declared_type == "token":
        return Role("categorical", "the header says token")
    if column.numbers is None:
        return _text_role(column)
    if column.strays:
        doubt = f"{listed(map(quoted, column.strays), 3)} is no number, so data.missing lists it"
        return Role("dense", "nearly all are numbers with fractions", doubt=doubt)
    if column.declared_type == "float":
        return Role("dense", "the header says float")
    if not column.is_whole and column.is_named("(id|code|version|ver)$"):
        return Role("categorical", "named like an id or a code")
    if not column.is_whole:
        return Role("dense", "numbers with fractions, or amounts of money")
    role = whole_number_role(column, target)
    return replace(role, may_be_key=not column.is_named(AMOUNT_NAME))


def _unnamed_time(column: Column) -> Role | None:
    """For what `guess_time` passes over: numbers without a telling name, and odd spellings."""
    texts = column.distinct
    if column.is_list or len(texts) < 2:
        return None
    if column.numbers is None and all(map(_DATE_LIKE.fullmatch, texts)):
        doubt = "if it is the rows' time, name it in data.time with its format"
        return Role("none", "it holds dates in an unusual spelling", doubt=doubt)
    if column.numbers is None or column.is_named(f"{ID_NAME}|({CODE_NAME})$|{AMOUNT_NAME}"):
        return None
    time = guess_time("time", texts)
    if not time or (len(texts) < _MIN_ROWS and not time.format.startswith("%Y")):
        return None
    first, last = (parse_time(text, time.format) for text in (texts[0], texts[-1]))
    if not _UNNAMED_SECONDS[0] < first < last - 3600 < _UNNAMED_SECONDS[1]:
        return None
    doubt = "only its values say that it is a time. If they are ids, move it to categorical"
    return Role("time", UNNAMED_TIME, time.format, doubt, may_be_key=True)


def _text_role(column: Column) -> Role:
    texts = column.distinct
    if len(texts) > max(0.7 * len(column.texts), _MIN_ROWS) and (
        np.mean([text.count(" ") for text in texts]) >= 3
    ):
        return ROW_ID
    if len(texts) > 48 and all(map(_CLOCK.fullmatch, texts)):
        doubt = "to use it, log it in one column with its date, or as a number"
        return Role("none", "it holds times of day or durations, without a date", doubt=doubt)
    units = {(found := _WITH_A_UNIT.fullmatch(text)) and found[1] for text in texts}
    if len(texts) > 5 and len(units) == 1 and None not in units:
        doubt = f"it holds amounts such as {texts[0]}. Without their unit, they can be dense"
        return Role("categorical", "text", doubt=doubt)
    return Role("categorical", "text")


def _counts_seconds(column: Column) -> bool:
    """A bare `time` may be a duration, unless the rows are in its order."""
    numbers = column.numbers
    if numbers is None or not (numbers.min() >= 0 and 86_400 < numbers.max() < USUAL_SECONDS[0]):
        return False
    return column.words != "time" or bool(np.mean(np.diff(numbers) >= 0) > 0.95)


def _is_short_lived(column: Column) -> bool:
    """Unlike the id of an event's type, or of an event that sells tickets."""
    is_grouped = np.count_nonzero(np.diff(column.groups)) < 2 * len(column.distinct)
    return len(column.distinct) > _MIN_ROWS and bool(
        is_grouped or len(column.distinct) > len(column.texts) / 40
    )


def _is_row_id(column: Column, *, in_logs: bool) -> bool:
    rows, numbers = len(column.texts), column.numbers
    if _ROW_NAME.fullmatch(column.words) and len(column.distinct) == rows:
        return True
    if rows < _MIN_ROWS or len(column.distinct) < (0.98 if in_logs else 0.9) * rows:
        return False
    if not in_logs:
        return numbers is None and not column.is_named(ID_NAME)
    if column.is_named(_RECURRING_NAME) and len(column.distinct) < rows:  # the sample is thin
        return False
    if numbers is None or not column.is_whole:
        return numbers is None
    counts_up = np.mean(np.diff(numbers) > 0) > 0.95
    fills_its_range = np.nanmax(numbers) - np.nanmin(numbers) < 2 * rows
    is_code = column.is_named(ID_NAME) or np.nanmax(numbers) > 1e15
    return bool(counts_up or fills_its_range or is_code)
