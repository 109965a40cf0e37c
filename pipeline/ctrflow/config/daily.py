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
    """`{date}` in `data.valid` or `data.test` is the newest day.

    If `data.valid` is set and has no `{date}`, the newest day is trained on too. Days may be
    missing only at the start of the window, which gives a warning.
    """

    date: Day | None = Field(
        None,
        description="The run's date, or `today`. Airflow sets it. Without it, a run ends with the "
        "newest day that has its files and marker, and is at least `delay_days` old.",
    )
    train_days: Count = Field(
        7, description="How many days before the validation day are trained on."
    )
    test_days: int = added_field(
        0,
        ge=0,
        description="How many of the newest days a dated `data.test` has to itself. Validation "
        "and training move back by as many, so the model is that much older.",
    )
    delay_days: int = Field(
        1,
        ge=0,
        description="How many days before the run's date the newest day of data lies. Raise it if "
        "clicks arrive late.",
    )
    exclude: Annotated[list[Day], BeforeValidator(as_list)] = Field(
        [],
        description="Days that are never read. If the newest is one, the day before takes its "
        "place.",
    )
    marker: Url | None = Field(
        None,
        description="The path, with `{date}`, of a file that marks a day as complete. Each day "
        "then needs one.",
    )
    wait_hours: float = Field(6, gt=0, description="How long Airflow waits for the newest day.")
    incremental: bool = Field(
        False,
        description="Warm-start from the champion, and train on the new days. The rates, batch "
        "size, dropout and task weights may change without a rebuild, and a task may be added. "
        "Such a run trains for `epochs`, by default one, and keeps its last weights. `steps`, "
        "`patience`, `drop_last` and `warmup_steps` apply only from scratch.",
    )
    rebuild: bool = Field(
        False, description="Train from scratch in this run, and start the counters from zero."
    )
    rebuild_every_days: Count = Field(14, description="Train from scratch after this many days.")
    max_growth: float = Field(
        2,
        gt=1,
        description="Rebuild once the tables have grown by this factor since the last rebuild, or "
        "once a table has newly reached `etl.max_size`. If that rebuild is rejected, warm starts "
        "add no more ids, so the tables stay bounded.",
    )
    max_carried: int = Field(
        1_000_000,
        ge=0,
        description="How many values of each table that are still below `etl.min_count` carry "
        "their counts over to the next day.",
    )
    max_champion_age_days: float | None = Field(
        None,
        gt=0,
        description="Warn, and in Airflow raise an alert, if the champion was promoted more days "
        "ago than this.",
    )
    keep_runs: Count | None = Field(
        None,
        description="How many of the newest run folders are kept. Never removed are your own "
        "files, and the folders of a version with an alias, of the previous champion, of a "
        "rolled-back version while promotion is on hold, and any that is in use or that a run may "
        "warm-start from.",
    )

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
    """Set a limit as in `shift: {stop: 1}`, and turn one off with `null`.

    Each day is compared with the champion's profile of that day, or else of its newest day. Without
    `{date}`, `data.train` and `data.valid` are compared with the champion's. A stop exits 2. The
    default stops apply only with `{date}` or a `schedule`. A rate within four standard errors of
    the champion's counts as unchanged. A measure is left out if the config has changed its meaning
    since the champion.
    """

    rows: Limits = Field(
        Limits(warn=1.5, stop=3),
        description="The factor between a day's row count and the champion's, either way.",
    )
    label_rate: Limits = Field(
        Limits(warn=1.25, stop=2), description="The factor between the click rates, either way."
    )
    missing_rate: Limits = Field(
        Limits(warn=0.1, stop=0.3), description="The rise in a column's share of missing values."
    )
    unknown_rate: Limits = Field(
        Limits(warn=0.2, stop=0.5),
        description="The rise in a column's share of values that the vocabulary lacks.",
    )
    shift: Limits = Field(
        Limits(warn=0.25),
        description="A column's population stability index on about 100,000 rows, less what "
        "sampling alone would give.",
    )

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
