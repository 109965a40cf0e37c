"""Guessing the label, and the position that it falls with."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.onboarding.column import Column
from ctrflow.readers.cells import CLICK_SPELLINGS
from ctrflow.storage import Json
from ctrflow.transform.texts import Array
from ctrflow.transform.values import canonical_integer

_NAMES = ["label", "click", "clicked", "is click", "is clicked", "target", "y", "converted"]
_NAMES += ["conversion", "class", "outcome", "clk", "click bool", "is attributed", "rating"]
_NAMES += ["stars", "overall", "event", "event type", "action", "behavior type"]
_CLICK_WORDS = ("click", "clicked", "y", "t", "positive", "buy", "purchase")
_POSITION_NAME = re.compile(r"((ad|display|item|list|rank) )?(position|pos|slot|rank)")
_MOST_EVENT_TYPES = 6


@dataclass(frozen=True)
class LabelGuess:
    setting: str | Json  # the value of `data.label`
    why: str
    target: Array  # for each row of the sample; NaN where it has no label
    doubt: str | None = None

    @cached_property
    def is_binary(self) -> bool:
        return set(np.unique(self.target[~np.isnan(self.target)])) <= {0, 1}


def is_label_name(name: str, named: str | None) -> bool:
    column = Column(name, np.array([]))
    if named is None:
        return column.words in _NAMES
    return named.casefold() in (name.casefold(), column.bare_name.casefold())


def choose_label(columns: dict[str, Column], named: str | None) -> Column:
    if named is not None:
        alike = [name for name in columns if is_label_name(name, named)]
        if named in columns or len(alike) == 1:
            return columns[named if named in columns else alike[0]]
        raise UserError(
            f"--label {named} is not a column.{nearest(named, columns)} "
            f"They are {listed(columns, 40)}."
        )
    by_words = {column.words: column for column in columns.values()}
    for name in _NAMES:
        if name in by_words and _guess(by_words[name]):
            return by_words[name]
    ordered = list(columns.values())
    binary = [column for column in (ordered[-1], *ordered) if len(column.distinct) == 2]
    plain = [column for column in binary if plain_clicks(column)]
    for column in (*(c for c in plain + binary if c in (ordered[0], ordered[-1])), *plain):
        return column
    raise UserError(f"No column looks like a label. Name one with --label: {listed(columns, 40)}.")


def describe_label(column: Column) -> LabelGuess:
    if guess := _guess(column):
        return guess
    values = listed(map(quoted, column.distinct), 6) or "nothing"
    raise UserError(
        f"Column {column.name} holds {values}, which is neither two classes nor numbers. Name "
        "another with --label."
    )


def is_position(column: Column, label: LabelGuess) -> bool:
    """The name is not enough, since a slot may be a place on the page that requests know."""
    numbers = column.numbers
    if numbers is None or not _POSITION_NAME.fullmatch(column.words):
        return False
    known = ~np.isnan(label.target + numbers)
    if not (all(map(str.isdecimal, column.distinct)) and label.target[known].std()):
        return False
    correlation = np.corrcoef(np.log1p(numbers[known]), label.target[known])[0, 1]
    return bool(np.nanmin(numbers) <= 1 and correlation < -3 / math.sqrt(known.sum()))


def plain_clicks(column: Column) -> dict[str, float] | None:
    spelt = {text: canonical_integer(text) or text.casefold() for text in column.distinct}
    if (
        spelt
        and set(spelt.values()) <= set(CLICK_SPELLINGS)
        and not {"0", "-1"} <= {*spelt.values()}
    ):
        return {text: CLICK_SPELLINGS[plain] for text, plain in spelt.items()}
    return None


def _guess(column: Column) -> LabelGuess | None:
    def spread(clicks: dict[str, float]) -> Array:
        return np.array([clicks.get(text, np.nan) for text in column.texts.tolist()])

    name, numbers = column.name, column.numbers
    is_total = numbers is not None and 2 < numbers[-1] == np.nansum(numbers[:-1])
    if clicks := plain_clicks(replace(column, texts=column.texts[:-1]) if is_total else column):
        return LabelGuess(name, f"{np.nanmean(spread(clicks)):.1%} are clicks", spread(clicks))
    if len(column.distinct) == 2 and numbers is None:
        by_rarity = sorted(column.distinct, key=lambda text: np.count_nonzero(column.texts == text))
        click = next((text for text in by_rarity if text.lower() in _CLICK_WORDS), by_rarity[0])
        target = spread({text: float(text == click) for text in by_rarity})
        why = f"{np.nanmean(target):.1%} are {quoted(click)}"
        return LabelGuess({"column": name, "positive": click}, why, target)
    if numbers is None and 2 < len(column.distinct) <= _MOST_EVENT_TYPES:
        usual = max(column.distinct, key=lambda text: np.count_nonzero(column.texts == text))
        others = [text for text in column.distinct if text != usual]
        target = spread({text: float(text != usual) for text in column.distinct})
        setting = {"column": name, "positive": others, "negative": [usual]}
        doubt = f"every value but the commonest, {quoted(usual)}, is taken for a click"
        return LabelGuess(setting, f"{np.nanmean(target):.1%} are positive", target, doubt)
    if numbers is None or len(column.distinct) < 2:
        return None
    if len(column.distinct) > 10:
        return LabelGuess({"column": name, "task": "regression"}, "or set above: N", numbers)
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    above = 3 if low <= 3 < high <= 5 else min(np.nanmedian(numbers), numbers[numbers < high].max())
    target = np.where(np.isnan(numbers), np.nan, numbers > above)
    why = f"{np.nanmean(target):.1%} are above it; or set task: regression"
    return LabelGuess(
        {"column": name, "above": float(above) if above % 1 else int(above)}, why, target
    )
