"""Guessing the label, and finding the columns that leak it."""

import math
import re
from dataclasses import dataclass

import numpy as np

from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.evaluation.ranking import auc
from ctrflow.onboarding.roles import Column
from ctrflow.readers.cells import CLICK_SPELLINGS
from ctrflow.storage import Json
from ctrflow.transform.texts import Array
from ctrflow.transform.values import canonical_integer

_NAMES = ["label", "click", "clicked", "is click", "is clicked", "target", "y", "converted"]
_NAMES += ["conversion", "class", "outcome", "rating", "stars"]
_CLICK_WORDS = ("click", "clicked", "y", "t", "positive", "buy", "purchase")
_POSITION_NAME = re.compile(r"((ad|display|item|list|rank) )?(position|pos|slot|rank)")
_LEAK_THRESHOLD = 0.98
_LEAST_OF_EACH_CLASS = 8
_TOO_UNLIKELY = 1e-9


@dataclass(frozen=True)
class LabelGuess:
    setting: str | Json  # the value of `data.label`
    why: str
    target: Array  # for each row of the sample; NaN where it has no label


def choose_label(columns: dict[str, Column], named: str | None) -> Column:
    if named is not None:
        alike = [name for name in columns if name.casefold() == named.casefold()]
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


def leak_reason(column: Column, label: LabelGuess) -> str | None:
    """Why the column alone tells the label, if so. Each half of the rows predicts the other."""
    known = ~np.isnan(label.target)
    target, is_binary = label.target[known], set(label.target[known]) <= {0, 1}
    if (
        min(target.sum(), (1 - target).sum()) < _LEAST_OF_EACH_CLASS
        if is_binary
        else len(target) < 30
    ):
        return None
    values = column.texts != "" if column.numbers is None else column.numbers
    if is_binary and is_set_on_clicks_alone(values[known], target):
        return "it has a value on clicks alone, so it probably gives the label away"
    _, groups = np.unique(column.texts[known], return_inverse=True)
    first_half, by_group = np.random.default_rng(0).random(len(target)) < 0.5, np.empty(len(target))
    for half in (first_half, ~first_half):
        sums = np.bincount(groups[half], target[half], groups.max() + 1) + 1e-3 * target.mean()
        counts = np.bincount(groups[half], minlength=groups.max() + 1) + 1e-3
        by_group[~half] = (sums / counts)[groups[~half]]
    predictions = [by_group]
    if column.numbers is not None:
        numbers = np.nan_to_num(column.numbers[known], nan=np.nanmin(column.numbers) - 1)
        predictions += [numbers, -numbers]
    for prediction in predictions:
        if is_binary:
            fit = auc(target, prediction) or 0.0
        else:
            fit = (
                np.corrcoef(target, prediction)[0, 1] if prediction.std() and target.std() else 0.0
            )
        if fit >= _LEAK_THRESHOLD:
            measure = "an AUC" if is_binary else "a correlation"
            return f"alone it has {measure} of {fit:.3f}, so it probably gives the label away"
    return None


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


def is_set_on_clicks_alone(values: Array, target: Array) -> bool:
    """As revenue is. Few clicks may have any, so its AUC can be low."""
    is_set = np.nan_to_num(values) != 0
    return bool(target[is_set].all() and target.mean() ** is_set.sum() < _TOO_UNLIKELY)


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
    if clicks := plain_clicks(column):
        return LabelGuess(name, f"{np.nanmean(spread(clicks)):.1%} are clicks", spread(clicks))
    if len(column.distinct) == 2 and numbers is None:
        by_rarity = sorted(column.distinct, key=lambda text: np.count_nonzero(column.texts == text))
        click = next((text for text in by_rarity if text.lower() in _CLICK_WORDS), by_rarity[0])
        target = spread({text: float(text == click) for text in by_rarity})
        why = f"{np.nanmean(target):.1%} are {quoted(click)}"
        return LabelGuess({"column": name, "positive": click}, why, target)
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
