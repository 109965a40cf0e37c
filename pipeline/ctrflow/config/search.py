"""A model's `search`: the number of trials, and ranges beside it."""

from typing import Any

from pydantic import ConfigDict, Field

from ctrflow.errors import quoted
from ctrflow.models.search_space import Range, Values
from ctrflow.settings import Count, Section

OPTIONS = "options."  # before a key of the user's own class


class SearchConfig(Section):
    model_config = ConfigDict(extra="allow")

    trials: Count = Field(
        20,
        description="The first is the model as configured. Any other key here is a setting of the "
        "model, with [its choices or its range](search.md#ranges).",
    )

    @property
    def ranges(self) -> dict[str, Values]:
        """Raises a `ValueError` that begins with the key."""
        given = dict(self.model_extra or {})
        if isinstance(given.get("options"), dict):
            given |= {f"{OPTIONS}{key}": own for key, own in given.pop("options").items()}
        return {key: _values(key, own) for key, own in given.items()}


def _values(key: str, given: Any) -> Values:
    if isinstance(given, list) and given:
        return given
    if isinstance(given, dict) and {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
        low, high, log = given["low"], given["high"], given.get("log")
        if {type(low), type(high)} <= {int, float} and isinstance(log, bool | None):
            if not low < high < float("inf"):
                raise ValueError(f"{key} goes from {low} to {high}. Put low below a finite high.")
            if log and low <= 0:
                raise ValueError(f"{key}.low is {low}, and log: true needs more than 0. Raise it.")
            return Range(low, high, 0 < 10 * low <= high if log is None else log)
    raise ValueError(
        f"{key} is {quoted(given)}. Give a list of choices like [8, 16], or a range like "
        "{low: 0.001, high: 0.1, log: true}."
    )
