"""Which days a dated run reads."""

from dataclasses import replace

from ctrflow import progress, storage
from ctrflow.artifacts.plan import TrainingDays
from ctrflow.config import Config
from ctrflow.config.daily import DATE_FIELD, on_day, shifted
from ctrflow.errors import UserError, listed
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import inspect_files


def last_training_day(config: Config) -> str:
    newest, valid = config.daily.newest_day(), config.data.valid
    is_held_out = isinstance(valid, list) and any(map(DATE_FIELD.search, valid))
    return shifted(newest, -1) if is_held_out else newest


def eligible_days(config: Config, first: str) -> list[str]:
    days, day = [], last_training_day(config)
    while day >= first:
        days += [] if day in config.daily.exclude else [day]
        day = shifted(day, -1)
    return days[::-1]


def last_days(config: Config) -> TrainingDays:
    """For a start from scratch. The logs may begin after the first of the days."""
    assert isinstance(config.data.train, list)
    first = shifted(last_training_day(config), 1 - config.daily.train_days)
    wanted = eligible_days(config, first)
    days = list(wanted)
    while days and not any(storage.matches(on_day(path, days[0])) for path in config.data.train):
        del days[0]
    if not days:
        where = on_day(config.data.train[0], wanted[-1]) if wanted else "daily.exclude"
        raise UserError(
            f"data.train has no files for {first} to {last_training_day(config)}. Check {where}, "
            "and the run's date."
        )
    if days != wanted:
        progress.warn(
            f"the logs begin on {days[0]}, so {len(days)} of {len(wanted)} days are used."
        )
    return TrainingDays(train=days, newest=config.daily.newest_day())


def inspect_days(
    config: Config, patterns: list[str], days: list[str], wanted: ReadSpec, setting: str
) -> list[InputFile]:
    files: dict[tuple[str, str | None], InputFile] = {}
    for day in days:
        paths, marker = [on_day(pattern, day) for pattern in patterns], config.daily.marker
        for path in [*paths, *([on_day(marker, day)] if marker else [])]:
            if not storage.matches(path):
                raise UserError(
                    f"{setting}: {day} is not complete, since {path} is missing. Wait for it, or "
                    f"add {day} to daily.exclude."
                )
        for file in inspect_files(paths, wanted, setting):
            earlier = files.setdefault(
                (file.source.path, file.source.member), replace(file, day=day)
            )
            if earlier.day != day:
                raise UserError(
                    f"{setting}: {file.source} belongs to both {listed([earlier.day, day])}. Give "
                    "{date} a format that tells days apart."
                )
    return list(files.values())
