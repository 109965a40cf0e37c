"""Telling a sequence, which lists the values of another column, from a bag of tags."""

import re
from collections.abc import Iterable
from itertools import chain

from ctrflow.onboarding.roles import Column
from ctrflow.storage import Json
from ctrflow.transform.kinds.sequence import unbracketed

_SEPARATORS = "|;, "
_HISTORY_NAME = re.compile(
    r"\b(hist\w*|seq\w*|recent\w*|last|prev\w*|past|session|clicks|(click|view|watch|visit)ed)\b"
)
_SEEN_ROWS = 20_000
# A sample has only a part of a large catalogue, so a telling name lowers the bar.
_LEAST_OVERLAP, _LEAST_WITH_A_NAME = 0.3, 0.01


def as_sequence(column: Column, categorical: Iterable[Column]) -> Json | None:
    """Its entry in `data.sequences`, if it is one."""
    if column.numbers is not None:
        return None
    texts = [unbracketed(text, "|") for text in column.texts[:_SEEN_ROWS].tolist() if text]
    separator = next(
        (own for own in _SEPARATORS if sum(own in text for text in texts) > 0.1 * len(texts)), None
    )
    if not separator:
        return None
    items = [item.strip() for item in chain.from_iterable(text.split(separator) for text in texts)]
    fits = {other.name: _fit(column, items, other) for other in categorical if other is not column}
    if max(fits.values(), default=0) < 1:
        return None
    return {"of": max(fits, key=fits.__getitem__), "separator": separator}


def _fit(column: Column, items: list[str], other: Column) -> float:
    """1 or more if each has enough of the other's values. Small integers overlap one way only."""
    listed, values = set(items), set(other.distinct)
    overlap = min(
        sum(item in values for item in items) / len(items),
        sum(text in listed for text in other.texts.tolist()) / len(other.texts),
    )
    stems = ({word.removesuffix("s") for word in own.words.split()} for own in (column, other))
    shares_a_word = bool(set.intersection(*stems) - {"id"})
    if _HISTORY_NAME.search(column.words):
        return overlap / _LEAST_WITH_A_NAME * (4 if shares_a_word else 1)
    # Tags that are numbered from 0 overlap with any column of as many codes.
    is_catalogue = len(values) > 50 or shares_a_word or not other.is_whole
    return overlap / _LEAST_OVERLAP * is_catalogue
