"""The sections for a run a day: which days it reads, its warm start, and its data check."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ctrflow.config.times import today as today
from ctrflow.errors import UserError, quoted
from ctrflow.settings import Count, Section, Url, added_field, as_list

DATE_FIELD = re.compile(r"\{date(?::([^{}]+))?\}")


def _as_day(value: Any) -> str:
    if value == "today":
        value = today()
    try:
        return date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError(f"{quoted(value)} is not a date. Write it like 2026-01-31.") from None


Day = Annotated[str, BeforeValidator(_as_day)]


def shifted(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days)).isoformat()


def on_day(pattern: str, day: str | None) -> str:
    """A path with each `{date}` or `{date:%Y/%m/%d}` filled in."""
    if day is None:
        return pattern
    return DATE_FIELD.sub(lambda at: date.fromisoformat(day).strftime(at[1] or "%Y-%m-%d"), pattern)


class DailyConfig(Section):
    date: Day | None = Field(
        None, description="The run's date, or `today`. Airflow sets it. By default, the logs do."
    )
    train_days: Count = Field(7, description="The days before the validation day.")
    test_days: int = added_field(
        0, ge=0, description="The newest days, which a dated `data.test` then has to itself."
    )
    delay_days: int = Field(
        1, ge=0, description="From the newest day to the run's date. Raise it for late clicks."
    )
    exclude: Annotated[list[Day], BeforeValidator(as_list)] = Field(
        [], description="Days that are never read."
    )
    marker: Url | None = Field(None, description="A file that says that its `{date}` is complete.")
    wait_hours: float = Field(6, gt=0, description="How long Airflow waits for the newest day.")
    incremental: bool = Field(False, description="Warm-start from the champion, on the new days.")
    rebuild: bool = Field(False, description="Train from scratch in this run.")
    rebuild_every_days: Count = Field(14, description="Train from scratch after this many.")
    max_growth: float = Field(
        2, gt=1, description="Rebuild once the tables have this many times their first rows."
    )
    max_carried: int = Field(
        1_000_000, ge=0, description="The rare values of a table whose counts carry over."
    )
    max_champion_age_days: float | None = Field(None, gt=0, description="An older one is an alert.")
    keep_runs: Count | None = Field(None, description="The newest run folders that stay.")

    def newest_day(self) -> str:
        if self.date is None:
            raise UserError(
                "data.train has {date} in it, and this run has no date. Pass --date 2026-01-31, "
                "or set daily.date: today. In Airflow, give the run a logical date, the parameter "
                "date, or an asset event whose extra has a date."
            )
        return self._read_up_to(shifted(self.date, -self.delay_days))

    def held_out_days(self) -> dict[str, list[str]]:
        """Of a dated `data.valid` and `data.test`. Without `test_days` they share the newest."""
        days = [self.newest_day()]
        for _ in range(self.test_days):
            days.insert(0, self._read_up_to(shifted(days[0], -1)))
        return {"valid": days[:1], "test": days[1:] or days}

    def _read_up_to(self, day: str) -> str:
        while day in self.exclude:
            day = shifted(day, -1)
        return day


class Limits(Section):
    warn: float | None = Field(None, gt=0)
    stop: float | None = Field(None, gt=0)


class ChecksConfig(Section):
    rows: Limits = Field(
        Limits(warn=1.5, stop=3), description="The factor by which the row count differs."
    )
    label_rate: Limits = Field(
        Limits(warn=1.25, stop=2), description="The same, of the click rate."
    )
    missing_rate: Limits = Field(
        Limits(warn=0.1, stop=0.3), description="The rise in a column's share of missing values."
    )
    unknown_rate: Limits = Field(
        Limits(warn=0.2, stop=0.5), description="The same, of unknown ones."
    )
    shift: Limits = Field(Limits(warn=0.25), description="A column's population stability index.")

    @model_validator(mode="after")
    def _check_factors(self) -> Self:
        for name in ("rows", "label_rate"):
            if any(limit <= 1 for limit in getattr(self, name).model_dump().values() if limit):
                raise ValueError(f"{name} takes factors above 1: 2 is for half, or twice as many.")
        return self

    def limits(self, name: str, *, stops_by_default: bool) -> Limits:
        """A limit that is left out has its default."""
        usual: Limits = type(self).model_fields[name].default
        given = getattr(self, name).model_dump(exclude_unset=True)
        return Limits(
            **{"warn": usual.warn, "stop": usual.stop if stops_by_default else None}
            | (given if name in self.model_fields_set else {})
        )
