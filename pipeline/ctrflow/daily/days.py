"""Which days a dated run reads."""

from dataclasses import replace

from ctrflow import progress
from ctrflow.artifacts.plan import TrainingDays
from ctrflow.config import DataConfig
from ctrflow.config.daily import DATE_FIELD, DailyConfig, on_day, shifted
from ctrflow.errors import UserError, listed
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import inspect_files
from ctrflow.readers.tables.paths import has_data


def last_training_day(data: DataConfig, daily: DailyConfig) -> str:
    [newest], valid = daily.held_out_days()["valid"], data.valid
    is_held_out = isinstance(valid, list) and any(map(DATE_FIELD.search, valid))
    return shifted(newest, -1) if is_held_out else newest


def first_training_day(data: DataConfig, daily: DailyConfig) -> str:
    """Of a start from scratch."""
    return shifted(last_training_day(data, daily), 1 - daily.train_days)


def days_read(daily: DailyConfig, days: TrainingDays) -> list[str]:
    held_out = daily.held_out_days()
    return sorted({*days.train, *held_out["valid"], *held_out["test"]})


def eligible_days(data: DataConfig, daily: DailyConfig, first: str) -> list[str]:
    days, day = [], last_training_day(data, daily)
    while day >= first:
        days += [] if day in daily.exclude else [day]
        day = shifted(day, -1)
    return days[::-1]


def last_days(data: DataConfig, daily: DailyConfig) -> TrainingDays:
    """For a start from scratch. The logs may begin after the first of the days."""
    assert isinstance(data.train, list)
    first, last = first_training_day(data, daily), last_training_day(data, daily)
    asked = eligible_days(data, daily, first)
    days = list(asked)
    while days and not any(has_data(on_day(path, days[0]), data.zone) for path in data.train):
        del days[0]
    if not days:
        where = on_day(data.train[0], asked[-1]) if asked else "daily.exclude"
        raise UserError(
            f"data.train has no files for {first} to {last}. Check {where}, and the run's date."
        )
    if days != asked:
        progress.warn(f"the logs begin on {days[0]}, so {len(days)} of {len(asked)} days are used.")
    return TrainingDays(train=days, newest=daily.newest_day())


def inspect_days(
    patterns: list[str],
    days: list[str],
    marker: str | None,
    spec: ReadSpec,
    setting: str,
    zone: str,
) -> list[InputFile]:
    files: dict[object, InputFile] = {}
    for day in days:
        paths = [on_day(pattern, day) for pattern in patterns]
        for path in [*paths, *([on_day(marker, day)] if marker else [])]:
            if not has_data(path, zone):
                raise UserError(
                    f"{setting}: {day} is not complete, since {path} is missing. Wait for it, or "
                    f"add {day} to daily.exclude."
                )
        for file in inspect_files(paths, spec, setting, zone):
            key = file.source.path, file.source.member, file.source.rows_asked
            earlier = files.setdefault(key, replace(file, day=day))
            if earlier.day != day:
                raise UserError(
                    f"{setting}: {file.source} belongs to both {listed([earlier.day, day])}. Give "
                    "{date} a format that tells days apart."
                )
    return list(files.values())
