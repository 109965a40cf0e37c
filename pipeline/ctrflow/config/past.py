"""`data.past`: counters and histories, as of the start of each row's period."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from ctrflow.errors import quoted
from ctrflow.settings import Column, Columns, Section, repeated

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LEAST_PERIOD, _LONGEST = 60, 36_500 * _SECONDS["d"]
_USUAL_MEMORY = 90  # days, or periods if those are longer
_MOST_COUNTERS = 64


def _as_duration(value: Any) -> str:
    match = re.fullmatch(r"0|(\d{1,10}) *(s|m|min|h|d|w)", str(value).strip().lower())
    if not match or seconds_of(text := f"{int(match[1] or 0)}{(match[2] or 's')[0]}") > _LONGEST:
        raise ValueError(f"{quoted(value)} is not a duration. Write it like 15m, 1h or 7d.")
    return text


def seconds_of(duration: str) -> int:
    return int(duration[:-1]) * _SECONDS[duration[-1]]


def _as_keys(value: Any) -> Any:
    return value if isinstance(value, list) or value == "auto" else [value]


Duration = Annotated[str, BeforeValidator(_as_duration)]
Key = Annotated[Columns, Field(min_length=1)]
Counters = Annotated[
    Annotated[Literal["auto"], Tag("<auto>")]
    | Annotated[list[Key], Field(max_length=_MOST_COUNTERS), Tag("<keys>")],
    Discriminator(lambda raw: "<auto>" if raw == "auto" else "<keys>"),
    BeforeValidator(_as_keys),
]


class HistoryConfig(Section):
    of: Column = Field(
        description="The categorical column whose values are listed, oldest first. The list "
        "shares its table."
    )
    by: Key = Field(description="The column or columns whose history it is, such as the user.")
    where: Column | None = Field(
        None,
        description="Keep only rows in which this column is true or above 0. Naming the label's "
        "column keeps the clicks.",
    )
    length: int = Field(50, ge=1, le=1000, description="How many of the newest entries are kept.")


class PastConfig(Section):
    """A key, such as the user, is what rows are counted by: one column or several.

    It may be joined or crossed, and need not be a feature. It is known by a 64-bit hash of its raw
    values, and a key with a missing value has no past. Rows are counted before `data.downsample`
    drops any, and `data.weight` plays no part. A non-click that was sampled upstream counts for
    those that were dropped.
    """

    every: Duration = Field(
        "1d",
        description="The period of the snapshots, such as `1h`, counted from 1970. Periods of "
        "whole days follow `data.time.zone`, and all others UTC.",
    )
    delay: Duration = Field(
        "0s",
        description="How long rows and their labels take to arrive. A snapshot leaves out the "
        "rows of this much time before its period.",
    )
    counters: Counters = Field(
        [],
        description="The keys to count, each a column or a list of columns. `auto`, the default "
        "without histories, picks up to eight columns and pairs on 200,000 training rows. On much "
        "larger logs it can miss keys that recur only a few times, so name those yourself.",
    )
    histories: dict[Column, HistoryConfig] = Field(
        {}, description="Lists of each key's last items, by name."
    )
    forget_after: Duration | None = Field(
        None,
        description="A key that is idle for longer starts from zero, and older history entries "
        "are dropped. By default it is 90 days, or 90 periods if that is longer.",
    )

    @model_validator(mode="before")
    @classmethod
    def _count_by_default(cls, raw: Any) -> Any:
        is_bare = isinstance(raw, dict) and not raw.get("histories") and "counters" not in raw
        return raw | {"counters": "auto"} if is_bare else raw

    @model_validator(mode="after")
    def _check(self) -> Self:
        if seconds_of(self.every) < _LEAST_PERIOD:
            raise ValueError("every must be at least 1m.")
        if not (self.counters or self.histories):
            raise ValueError("give counters or histories, or remove the section.")
        if not self.memory:
            raise ValueError("forget_after is shorter than every, so nothing is kept. Raise it.")
        for key in (*self.keys, *(own.by for own in self.histories.values())):
            if name := repeated(key):
                raise ValueError(f"the key {key} names {name} twice. Keep one.")
        if name := repeated(" and ".join(sorted(key)) for key in self.keys):
            raise ValueError(f"counters lists the key {name} twice. Keep one.")
        return self

    @property
    def keys(self) -> list[list[str]]:
        """Of the counters that are named."""
        return [] if self.counters == "auto" else self.counters

    @property
    def key_columns(self) -> list[str]:
        keys = (*self.keys, *(own.by for own in self.histories.values()))
        return list(dict.fromkeys(name for key in keys for name in key))

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(own.where for own in self.histories.values() if own.where))

    @property
    def memory(self) -> int:
        """`forget_after`, in periods."""
        every = seconds_of(self.every)
        usual = _USUAL_MEMORY * max(every, _SECONDS["d"])
        return (seconds_of(self.forget_after) if self.forget_after else usual) // every
