"""Recognising lists, and telling bags of tags, sequences and vectors apart."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np

from ctrflow.onboarding.column import Column, Role
from ctrflow.transform.canonical import canonical_list
from ctrflow.transform.kinds.sequence import unbracketed
from ctrflow.transform.kinds.vector import parse_vector
from ctrflow.transform.values import NUMBER_PATTERN, number_text

_SEPARATORS = ("|", ";", "^", "\x01", "\x02", "\x03", ",", "#", "\t")
# These also occur inside names, addresses and versions.
_WEAK_SEPARATORS = (" ", "::", ":", "/", "~", "+", "&", "*", "@", "!", "$", ">", "_", "-")
_RANGE = re.compile(r"\[[^,]+,[^,]+\)|\([^,]+,[^,]+\]")
_LIST_NAME = r"list|seq\w*|hist\w*|tags?|genres?|keywords?|categories|topics|interests|\w*ids"
_VECTOR_NAME = r"emb\w*|vec\w*|\w+2 ?vec|latent|(one|multi) ?hot"
_AMOUNTS_NAME = r"prices?|costs?|amounts?|durations?|times?|timestamps?|scores?|ratings?|counts"
_HISTORY_NAME = (
    r"hist\w*|seq\w*|recent\w*|last|prev\w*|past|session|clicks|(click|view|watch|visit)ed"
)
_SEEN_CELLS, _SEEN_ROWS = 2000, 20_000
# A sample has only a part of a large catalogue, so a telling name lowers the bar.
_LEAST_OVERLAP, _LEAST_WITH_A_NAME = 0.3, 0.01


def list_role(column: Column) -> Role | None:
    """None unless its cells are lists."""
    is_declared = column.is_list or "seq" in (column.declared_type or "")
    if column.numbers is not None and not is_declared:
        return None
    cells = column.distinct[:: -(-len(column.distinct) // _SEEN_CELLS)]
    if any(map(_RANGE.fullmatch, cells)):
        return None
    if any(re.match(r"\[\s*[\[{]|\{.*['\"]\s*:", cell) for cell in cells):
        return Role("none", "it holds nested text, such as JSON")
    is_printed = any(
        cell[0] in "[{(" and not canonical_list(cell, "|").startswith(cell[0]) for cell in cells
    )
    separator = "|" if column.is_list or is_printed else _separator(column, cells)
    if not (separator := separator or (" " if is_declared else None)):
        return None
    lists = [items for cell in cells if (items := _items(cell, separator))]
    if not lists:
        return Role("none", "its lists are empty")
    if role := _numbers_role(column, cells, lists):
        return role
    return Role("multi_valued", "lists of categories", separator)


def as_sequence(column: Column, categorical: Iterable[Column]) -> Role | None:
    """If its items are the values of another column."""
    if column.numbers is not None and not column.is_list:
        return None
    if any(map(_RANGE.fullmatch, column.distinct[:_SEEN_CELLS])):
        return None
    texts = [unbracketed(text, "|") for text in column.texts[:_SEEN_ROWS].tolist() if text]
    separator = next(
        (own for own in (*_SEPARATORS, " ") if sum(own in t for t in texts) > 0.1 * len(texts)),
        None,
    )
    if not separator:
        return None
    items = list(chain.from_iterable(_items(text, separator) for text in texts))
    fits = {other.name: _fit(column, items, other) for other in categorical if other is not column}
    if max(fits.values(), default=0) < 1:
        return None
    entry = {"of": max(fits, key=fits.__getitem__), "separator": separator}
    doubt = "each list must end with its newest item, and hold nothing from after its row"
    return Role("sequences", "its items are that column's values", entry, doubt)


def _items(cell: str, separator: str) -> list[str]:
    cell = canonical_list(cell, separator) if cell[:1] in "[{(" else cell
    return [item for part in cell.split(separator) if (item := part.strip())]


def _separator(column: Column, cells: list[str]) -> str | None:
    """Items recur across cells, which the parts of a title or an address do not."""
    is_named = column.is_named(_LIST_NAME) or "seq" in (column.declared_type or "")
    for separator in (*_SEPARATORS, *_WEAK_SEPARATORS):
        if column.declared_type == "token" or (
            column.declared_type == "token_seq"
            and separator != " "
            and any(" " in c for c in cells)
        ):
            continue
        lists = [_items(cell, separator) for cell in cells]
        several = [items for items in lists if len(items) > 1]
        if len(several) < (0.1 if is_named else 0.3) * len(cells):
            continue
        items = list(chain.from_iterable(several))
        different = set(items)
        recur = len(different) <= 0.7 * len(items) or not different.isdisjoint(cells)
        are_numbers = all(number_text(item.replace(",", ".")) for item in different)
        varies = len(set(map(len, lists))) > 2
        # An item may stand in any place, unlike a part of `Reno, NV` or `US>CA>807`.
        firsts, lasts = ({own[at] for own in several} for at in (0, -1))
        is_mixed = len(firsts & lasts) > 0.3 * len(firsts | lasts)
        if sum(item.count("(") != item.count(")") for item in items) > 0.3 * len(several):
            continue  # it cuts through brackets, as in a user agent
        if separator in _SEPARATORS:
            is_phrase = not (varies or is_mixed) and all(", " in c for c in cells if "," in c)
            is_list = (recur and not (separator == "," and is_phrase)) or is_named or are_numbers
        elif separator == " " and (are_numbers or all(re.search(r"\d", i) for i in different)):
            is_list = are_numbers or varies or is_named
        else:
            is_list = recur and (
                (is_named and (separator == " " or is_mixed))
                or (varies and is_mixed and len(cells) > len(different))
            )
        if is_list:
            return separator
    return None


def _numbers_role(column: Column, cells: list[str], lists: list[list[str]]) -> Role | None:
    """None for lists of ids."""
    items = [item.replace(",", ".") for own in lists for item in own]
    if column.declared_type == "token_seq" or not all(map(number_text, set(items))):
        return None
    numbers = np.array([float(number_text(item) or 0) for item in items])
    length, count = Counter(map(len, lists)).most_common(1)[0]
    is_fixed = length > 1 and count >= 0.98 * len(lists)
    are_measures = (
        column.declared_type == "float_seq"
        or (numbers != np.rint(numbers)).any()
        or len(np.unique(numbers[numbers < 0])) > 2
        or column.is_named(f"({_AMOUNTS_NAME})( list| seq| history)?$")
        or (is_fixed and column.is_named(_VECTOR_NAME))
    )
    # A set of tags repeats no item, and a history only its padding.
    repeats = np.mean([len(set(own) - {"0"}) < len(own) - own.count("0") for own in lists])
    is_whole_vector = is_fixed and repeats > 0.5 and not column.is_named(_LIST_NAME)
    if not (are_measures or is_whole_vector):
        return None
    if is_fixed and all(re.match(NUMBER_PATTERN, item) for item in items) and _are_vectors(cells):
        doubt = None if are_measures else "if its numbers are ids, move it to multi_valued"
        return Role("vectors", f"lists of {length} numbers", doubt=doubt)
    doubt = "no role takes such lists. To use it, log its mean or its last number as a column"
    return Role("none", "it lists amounts, but not as a vector of one length", doubt=doubt)


def _are_vectors(cells: list[str]) -> bool:
    try:
        return all(parse_vector(cell).ndim for cell in cells)
    except ValueError:
        return False


def _fit(column: Column, items: list[str], other: Column) -> float:
    """1 or more if each has enough of the other's values. Small integers overlap one way only."""
    listed, values = set(items), set(other.distinct)
    overlap = min(
        sum(item in values for item in items) / max(len(items), 1),
        sum(text in listed for text in other.texts.tolist()) / len(other.texts),
    )
    stems = ({word.removesuffix("s") for word in own.words.split()} for own in (column, other))
    shares_a_word = bool(set.intersection(*stems) - {"id"})
    if column.is_named(_HISTORY_NAME):
        return overlap / _LEAST_WITH_A_NAME * (4 if shares_a_word else 1)
    # Tags that are numbered from 0 overlap with any column of as many codes.
    is_catalogue = len(values) > 50 or not other.is_whole
    is_tags = other.is_whole and column.is_named("tags?|genres?|keywords?|categories|topics")
    return overlap / _LEAST_OVERLAP * (shares_a_word or (is_catalogue and not is_tags))
