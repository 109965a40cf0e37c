"""Finding the other outcomes of the event that the label describes. None may be a feature."""

import re
from collections.abc import Collection

import numpy as np

from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.errors import quoted
from ctrflow.onboarding.labels import LabelGuess, is_set_on_clicks_alone, plain_clicks
from ctrflow.onboarding.roles import Column
from ctrflow.storage import Json

_EVENTS = (
    "click(ed|s)?|(dis)?liked?|hated?|purchased?|buy|bought|conver(sion|ted)|order(ed)?|"
    "book(ing|ed)|(add(ed)? )?(to )?cart|shared?|forward(ed)?|follow(ed)?|comment(ed)?|"
    "fav(ou?rited?)?|collect(ed)?|saved?|install(ed)?|attributed|subscribed?|sign(ed)? ?up|"
    "(long|valid) (view|play)|finish(ed)?|completed?|skip(ped)?|profile enter"
)
_AMOUNTS = (
    "(play|watch|dwell|view|read|listen|(\\w+ )?stay)(ing)? ?(time|duration|seconds|ms)|dwell|"
    "revenue|gmv|(order|purchase|conversion) (value|amount)"
)
_AROUND = "((is|has|was|did) )?({})( (bool|flag|label|ms|s|sec|secs|seconds|usd))?"
_STRAY_SHARE = 0.05
_MOST_CLICK_RATE = 0.75  # above it, any outcome seems to follow the label


def as_task(column: Column, label: LabelGuess) -> str | Json | None:
    """Its entry in `data.tasks`, if its name or its values say that it is an outcome."""
    clicks, known = plain_clicks(column), ~np.isnan(label.target)
    if len(column.distinct) < 2 or not (clicks or column.numbers is not None):
        return None
    target = label.target[known]
    if clicks:
        values = np.array([clicks.get(text, np.nan) for text in column.texts.tolist()])
        if np.array_equal(np.nan_to_num(values[known]), target):  # a copy of the label
            return None
    else:
        assert column.numbers is not None
        values = column.numbers
    follows = set(target) <= {0, 1} and is_set_on_clicks_alone(values[known], target)
    is_named = re.fullmatch(_AROUND.format(_EVENTS if clicks else _AMOUNTS), column.words)
    if not (is_named or (follows and clicks)):
        return None
    keys = ({} if clicks else {"task": "regression"}) | ({"given": MAIN} if follows else {})
    return {"column": column.name, **keys} if keys else column.name


def doubt_about(column: Column, label: LabelGuess) -> str | None:
    """For a binary task that would be `given: label` but for a few rows."""
    if not (clicks := plain_clicks(column)) or np.nanmean(label.target) > _MOST_CLICK_RATE:
        return None
    targets = label.target[[clicks.get(text) == 1 for text in column.texts.tolist()]]
    if not 0 < (strays := int((targets == 0).sum())) <= _STRAY_SHARE * len(targets):
        return None
    return (
        f"{quoted(column.name)} follows the label in all but {strays:,} of its {len(targets):,} "
        "positive rows. If those are errors, give its task `given: label`, and set bad_rows: skip."
    )


def task_name(column: Column, taken: Collection[str]) -> str:
    """`is_like` gives `like`."""
    name = "_".join(re.findall("[a-z0-9]+", re.sub("^(is|has|was|did) ", "", column.words)))[:50]
    return name if name not in ("", MAIN, BLEND, *taken) else f"{name}_task_{len(taken)}"
