"""`data.time`: the column of times, its format and its time zone."""

from datetime import UTC, datetime, tzinfo
from typing import Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator

from ctrflow.errors import nearest, quoted
from ctrflow.settings import Column, Section, added_field

_NAMED_FORMATS = ("iso", "unix", "unix_ms", "unix_us", "unix_ns")


class TimeConfig(Section):
    column: Column = Field(description="The column that holds the time.")
    format: str = Field(
        "iso",
        description="`iso` for [the usual spellings](input.md#times); `unix`, `unix_ms`, "
        "`unix_us` or `unix_ns` for a number since 1970 or since the logs began; or a `strptime` "
        "pattern such as `%y%m%d%H`.",
    )
    features: list[Literal["hour", "weekday"]] = Field(
        ["hour", "weekday"],
        description="Each becomes the categorical column `COLUMN_FEATURE`, and Monday is 0. With "
        "`[]`, requests do not bring the time.",
    )
    zone: str = added_field(
        "UTC", description="The IANA name of [the time zone](input.md#time-zone) of hours and days."
    )

    @field_validator("format")
    @classmethod
    def _know_format(cls, pattern: str) -> str:
        if pattern not in _NAMED_FORMATS and "%" not in pattern:
            raise ValueError(
                f"use {', '.join(_NAMED_FORMATS)} or a strptime pattern such as %y%m%d%H."
            )
        return pattern

    @field_validator("zone")
    @classmethod
    def _know_zone(cls, name: str) -> str:
        if not _is_zone(name):
            known = sorted(available_timezones())
            hint = nearest(name, known) if known else " Install the package tzdata."
            raise ValueError(f"{quoted(name)} is not a time zone such as Europe/Berlin.{hint}")
        return name

    @property
    def derived(self) -> dict[str, str]:
        return {f"{self.column}_{feature}": feature for feature in self.features}


def _is_zone(name: Any) -> bool:
    try:
        clock_of(name)
    except (LookupError, ValueError, OSError, TypeError):
        return False
    return bool(name != "localtime")  # which differs from machine to machine


def clock_of(zone: str) -> tzinfo:
    return UTC if zone == "UTC" else ZoneInfo(zone)


def today(zone: str = "UTC") -> str:
    return datetime.now(clock_of(zone)).date().isoformat()


def with_local_today(raw: Any) -> Any:
    """A whole config's settings, with `daily.date: today` as that day in `data.time.zone`."""

    def setting(*keys: str) -> Any:
        found = raw
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else getattr(found, key, None)
        return found

    if setting("daily", "date") == "today" and _is_zone(zone := setting("data", "time", "zone")):
        return raw | {"daily": raw["daily"] | {"date": today(zone)}}
    return raw
