"""The date of a dated run that was given none."""

from ctrflow import progress
from ctrflow.config import Config
from ctrflow.config.daily import on_day, shifted, today
from ctrflow.config.loading import with_overrides
from ctrflow.readers.dated_tables import days_with_files
from ctrflow.readers.tables.paths import has_data


def on_newest_logs(config: Config) -> Config:
    """With the date whose newest day is the last complete one. Today's logs may still grow."""
    daily = config.daily
    if daily.date or not config.data.is_dated:
        return config
    assert isinstance(config.data.train, list)
    for day in reversed(days_with_files(config.data.train[0], config.data.zone)):
        date = shifted(day, daily.delay_days)
        is_complete = not daily.marker or has_data(on_day(daily.marker, day), config.data.zone)
        if date <= today(config.data.zone) and is_complete and day not in daily.exclude:
            progress.say(f"The newest complete logs are of {day}, so this run's date is {date}.")
            return with_overrides(config, {"daily.date": date})
    return config
