"""Finding the other outcomes of the event that the label describes. None may be a feature."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.onboarding.column import Column, Role
from ctrflow.onboarding.labels import LabelGuess, plain_clicks
from ctrflow.onboarding.leaks import is_set_on_clicks_alone
from ctrflow.onboarding.times import guess_time
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

_EVENTS = (
    "click(ed|s)?|clk|(dis)?liked?|hated?|purchased?|buy|bought|conver(sion|ted|t)|conv|order(ed)?|"
    "book(ing|ed)|(add(ed)? )?(to )?(cart|basket|wishlist)|checkout|paid|pay|transaction|sale|"
    "shared?|forward(ed)?|follow(ed)?|comment(ed)?|repl(y|ied)|retweet(ed)?|repost(ed)?|"
    "fav(ou?rited?|or)?|collect(ed)?|saved?|bookmark(ed)?|install(ed)?|download(ed)?|"
    "attribut(ed|ion)|subscribed?|sign(ed)? ?up|(long|valid|effective) (view|play)|"
    "finish(ed)?|completed?|skip(ped)?|bounced?|profile enter|engage(d|ment)|"
    "viewed|watched|played|read|opened|applied|refund(ed)?|returned|cancell?ed|(up|down)vote"
)
_AMOUNTS = (
    r"(play|watch|dwell|view|read|listen|stay|engagement)(ing|ed)? ?"
    r"(times?|duration|seconds|secs?|ms|ratio|rate|percent(age)?|pct|progress)|dwell|"
    r"(time|seconds|ms|minutes|percent|pct) (spent|watched|played|viewed|on (page|site))|"
    r"scroll depth|completion|revenue|gmv|gross bookings|sales? ?amount|cpo|"
    r"(order|purchase|conversion|booking|transaction|pay(ment)?) ?(value|amount|total)"
)
_AFTERMATH = (
    r"(conversion|purchase|order|transaction|booking|install|attributed|pay|checkout) ?"
    r"(id|time|timestamp|ts|date|at|delay|lag)$|(purchased|converted|ordered|booked|paid) at|"
    r"time (to|delay for) (click|conversion|purchase)|^click (pos|nb)$|"
    r"^(propensity( score)?|pscore)$|"  # of the policy that chose what to show
    r"^(pay(ing)?|win(ning)?|clearing) ?price$|^review ?(text|title|body|headline)$"
)
_OF_A_REVIEW = "^(summary|title|text|review|helpful( votes?)?|votes?|useful|funny|cool)$"
# Such words make it a fact that a request knows.
_KNOWN_BEFORE = (
    r"hist\w*|past|last|prev\w*|prior|before|ever|already|recent\w*|since|avg|average|mean|median|"
    r"cum\w*|lifetime|expected|predicted|pred|\d+ ?(d|h|days?|hours?)|"
    r"daily|weekly|monthly|(?<!by )(user|customer|member|visitor)$|"
    r"can|allow\w*|enabled|button|free|on sale|type|mode"
)
_SOMEONES = "user|item|author|visitor|customer"  # an amount of theirs sums up many events
_STRAY_SHARE = 0.05
_MOST_CLICK_RATE = 0.75  # above it, any outcome seems to follow the label


def as_task(column: Column, label: LabelGuess) -> tuple[str | Json, str] | None:
    """Its entry in `data.tasks` and the reason, if its name or its values say it is an outcome."""
    values, known = outcome_values(column), ~np.isnan(label.target)
    if len(column.distinct) < 2 or values is None:
        return None
    target, is_flag = label.target[known], bool(plain_clicks(column))
    if is_flag and len(np.unique(np.nan_to_num(values[known]) == target)) == 1:
        return None  # the label again, or its opposite
    if not is_flag and label.is_binary and is_set_on_clicks_alone(values[known] != -1, target):
        return None  # a task would learn the -1 that stands for no outcome
    follows = label.is_binary and is_set_on_clicks_alone(values[known], target)
    is_named = not column.is_named(_KNOWN_BEFORE) and column.is_named(
        _EVENTS if is_flag else f"{_AMOUNTS}|^(rating|stars)$" if follows else _AMOUNTS
    )
    if not is_flag and (column.is_named(_SOMEONES) or guess_time(column.words, column.distinct)):
        return None
    if not (is_named or (is_flag and (follows or _strays(column, label)))):
        return None
    keys = ({} if is_flag else {"task": "regression"}) | ({"given": MAIN} if follows else {})
    reason = "named like an outcome" if is_named else "it is set with the label"
    entry = {"column": column.name, **keys} if keys else column.name
    return entry, "an outcome that only clicks have" if follows else reason


def as_aftermath(column: Column, label: Column | None) -> Role | None:
    """For what its name places after the event, and no task takes."""
    is_rated = label and label.is_named("rating|stars|overall|score")
    is_of_review = is_rated and column.is_named(_OF_A_REVIEW)
    is_count = column.is_named(f"^({_EVENTS}|rating|likes|purchases|conversions|orders)$")
    if column.is_named(f"{_KNOWN_BEFORE}|{_SOMEONES}") or not (
        is_of_review or is_count or column.is_named(f"{_AFTERMATH}|{_AMOUNTS}")
    ):
        return None
    doubt = "if a request already knows it, make it a feature"
    return Role("none", "it is named like something that follows the event", doubt=doubt)


def is_total_of_outcomes(column: Column) -> bool:
    """Such as an item's clicks or mean rating."""
    events = f"({_EVENTS}|play|view|show|impression|rating|review|vote|star)s?"
    totals = "cnt|count|num|number|n|total|sum|rate|ratio|avg|average|mean"
    is_named = (column.is_named(events) and column.is_named(totals)) or column.is_named(
        f"ctr|cvr|popularity|{_AMOUNTS}|^(clicks|views|likes|plays|sales|orders|rating|stars)$"
    )
    # Whom a user follows is a part of the profile.
    return column.numbers is not None and is_named and not column.is_named("^follow user")


def with_doubt_about_totals(role: Role, column: Column) -> Role:
    if role.doubt or column.is_named(_KNOWN_BEFORE) or not is_total_of_outcomes(column):
        return role
    return replace(role, doubt="it counts outcomes. Remove it unless it was taken before the event")


def outcome_values(column: Column) -> Array | None:
    if clicks := plain_clicks(column):
        return np.array([clicks.get(text, np.nan) for text in column.texts.tolist()])
    return column.numbers


def doubt_about(column: Column, label: LabelGuess) -> str | None:
    """For a task that ignores the label, or would be `given: label` but for a few rows."""
    values = np.nan_to_num(np.asarray(outcome_values(column), float))
    lift = (values - values.mean()) * np.nan_to_num(label.target - np.nanmean(label.target))
    if abs(lift.sum()) < 2 * np.sqrt((lift**2).sum()):
        return "only its name says that it is an outcome. If a request knows it, make it a feature"
    if not (found := _strays(column, label)):
        return None
    return (
        f"it follows the label in all but {found[0]:,} of its {found[1]:,} positive rows. If those "
        "are errors, give its task `given: label`, and set bad_rows: skip"
    )


def task_name(column: Column, taken: Collection[str]) -> str:
    """`is_like` gives `like`."""
    name = "_".join(re.findall("[a-z0-9]+", re.sub("^(is|has|was|did) ", "", column.words)))[:50]
    return name if name not in ("", MAIN, BLEND, *taken) else f"{name}_task_{len(taken)}"


def _strays(column: Column, label: LabelGuess) -> tuple[int, int] | None:
    """Of a flag whose positive rows are nearly all clicks: those that are not, and all."""
    if not (plain_clicks(column) and label.is_binary):
        return None
    targets = label.target[outcome_values(column) == 1]
    strays = int((targets == 0).sum())
    is_telling = np.nanmean(label.target) <= _MOST_CLICK_RATE
    return (
        (strays, len(targets)) if is_telling and 0 < strays <= _STRAY_SHARE * len(targets) else None
    )
