"""Finding the columns whose values give an outcome away."""

from dataclasses import replace

import numpy as np

from ctrflow.evaluation.ranking import auc
from ctrflow.onboarding.column import MARKERS, Column, Role
from ctrflow.onboarding.labels import LabelGuess
from ctrflow.transform.texts import Array

_LEAK, _SUSPECT, _MOSTLY = 0.98, 0.9, 0.75
_LEAST_OF_EACH_CLASS, _LEAST_ROWS = 8, 30
_TOO_UNLIKELY = 1e-9


def checked(role: Role, column: Column, label: LabelGuess, tasks: dict[str, Array]) -> Role:
    """The role, unless the column alone tells the label or one of the binary `tasks`."""
    if role.kind == "none":
        return role
    is_blank = np.isin(column.texts, ["", *MARKERS, "0", "0.0", "-1", "-1.0", "nan"])
    for name, outcome in (({"clicks": label.target} if label.is_binary else {}) | tasks).items():
        known = ~np.isnan(outcome)
        if is_set_on_clicks_alone(~is_blank[known], outcome[known]):
            return Role("none", f"it has a value on {name} alone, so it comes after the event")
    fit = _fit(column, label)
    alone = f"alone it has {'an AUC' if label.is_binary else 'a correlation'} of {fit:.3f}"
    if fit >= _LEAK:
        return Role("none", f"{alone}, so it probably gives the label away")
    if fit >= _SUSPECT:
        return replace(role, doubt=f"{alone}. Remove it if it is known only after the event")
    clicks = label.target[~is_blank & ~np.isnan(label.target)]
    is_telling = label.is_binary and len(clicks) >= _LEAST_ROWS
    if is_telling and (share := clicks.mean()) > max(_MOSTLY, 1.5 * np.nanmean(label.target)):
        doubt = f"{share:.0%} of the rows that have it are clicks. Remove it if it is an outcome"
        return replace(role, doubt=doubt)
    return role


def is_set_on_clicks_alone(values: Array, target: Array) -> bool:
    """As revenue is. Few clicks may have any, so its AUC can be low."""
    is_set = np.nan_to_num(values) != 0
    return bool(
        is_set.any() and target[is_set].all() and target.mean() ** is_set.sum() < _TOO_UNLIKELY
    )


def _fit(column: Column, label: LabelGuess) -> float:
    """Each half of the rows predicts the other."""
    known = ~np.isnan(label.target)
    target, groups = label.target[known], column.groups[known]
    if (
        min(target.sum(), (1 - target).sum()) < _LEAST_OF_EACH_CLASS
        if label.is_binary
        else len(target) < _LEAST_ROWS
    ):
        return 0.0
    first_half, by_group = np.random.default_rng(0).random(len(target)) < 0.5, np.empty(len(target))
    for half in (first_half, ~first_half):
        sums = np.bincount(groups[half], target[half], groups.max() + 1) + 1e-3 * target.mean()
        counts = np.bincount(groups[half], minlength=groups.max() + 1) + 1e-3
        by_group[~half] = (sums / counts)[groups[~half]]
    predictions = [by_group]
    if column.numbers is not None:
        numbers = np.nan_to_num(column.numbers[known], nan=np.nanmin(column.numbers) - 1)
        predictions += [numbers, -numbers]
    if label.is_binary:
        return max(auc(target, own) or 0.0 for own in predictions)
    fits = (np.corrcoef(target, own)[0, 1] for own in predictions if own.std() and target.std())
    return float(max(fits, default=0.0))
