"""A model's `search`: the number of trials, and ranges beside it."""

from typing import Any

from pydantic import ConfigDict, Field

from ctrflow.errors import quoted
from ctrflow.models.search_space import Range, Values
from ctrflow.settings import Count, Section

OPTIONS = "options."  # before a key of the user's own class


class SearchConfig(Section):
    """Any other key is a setting of the model, with a list of choices or `{low: A, high: B}`.

    A range is on a log scale if `high` is at least ten times a positive `low`, unless its `log`
    says otherwise. The settings of your own class go under `options`. The architecture, the
    backend, `eval_batches` and resource settings cannot be tuned. `batch_size` and `epochs` stay
    fixed if `steps` or the decay is set.
    """

    model_config = ConfigDict(extra="allow")

    trials: Count = Field(
        20,
        description="The number of trials, of which the first is the model as configured.",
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
