"""Waiting for a day's files, without holding a worker."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from ctrflow.config import DataConfig
from ctrflow.config.daily import DATE_FIELD, DailyConfig, on_day
from ctrflow.errors import UserError
from ctrflow.readers.tables.paths import has_data
from ctrflow_airflow.configured import config_of_run
from ctrflow_airflow.operators import unchosen_tasks
from ctrflow_airflow.run_settings import refuse_missing_pools

__all__ = ["DaySensor"]

_SECONDS_BETWEEN_LOOKS = {"local": 5.0, "remote": 60.0}


class DaySensor(BaseOperator):
    """Waits for the newest day's `daily.marker`, or else for its files, for `daily.wait_hours`.

    It defers, so it holds no worker. An object store's folder markers and hidden files such as
    `_SUCCESS` do not count as files. Other arguments go to `BaseOperator`.

    :param config: A YAML file or a recipe's name. It is templated.
    :param overrides: A list of `KEY=VALUE`, as for `--set`. It is templated.
    :param has_form: Whether the DAG's params are those of ctrflow's trigger form.
    """

    template_fields: Sequence[str] = ("config", "overrides")
    ui_color = "#e6f1f2"

    def __init__(
        self, *, config: str, overrides: Sequence[str] = (), has_form: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.overrides = overrides
        self.has_form = has_form

    def execute(self, context: Context) -> None:
        refuse_missing_pools(context, unchosen_tasks(self, context))
        try:
            config = config_of_run(self.config, self.overrides, context, has_form=self.has_form)
            missing = [
                path
                for path in _awaited(config.data, config.daily)
                if not has_data(path, config.data.zone)
            ]
        except UserError as error:
            raise AirflowFailException(str(error)) from None
        if missing:
            self.log.info("Waiting for %s", ", ".join(missing))
            deadline = time.time() + 3600 * config.daily.wait_hours
            self.defer(
                trigger=FilesTrigger(missing, deadline, config.data.zone), method_name="resume"
            )

    def resume(self, context: Context, event: dict[str, Any]) -> None:
        if event["problem"]:
            raise AirflowFailException(
                f"After daily.wait_hours, {event['problem']} Clear this task once the day is "
                "complete, or add the day to daily.exclude."
            )


class FilesTrigger(BaseTrigger):
    def __init__(self, paths: list[str], deadline: float, zone: str = "UTC") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.paths, self.deadline, self.zone = paths, deadline, zone

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.FilesTrigger", {
            "paths": self.paths,
            "deadline": self.deadline,
            "zone": self.zone,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        gap = _SECONDS_BETWEEN_LOOKS["remote" if "://" in self.paths[0] else "local"]
        while (problem := await asyncio.to_thread(self._problem)) and time.time() < self.deadline:
            await asyncio.sleep(min(gap, self.deadline - time.time()))
        yield TriggerEvent({"problem": problem})

    def _problem(self) -> str | None:
        try:
            missing = [path for path in self.paths if not has_data(path, self.zone)]
        except UserError as error:  # the store may come back
            return str(error)
        return f"{missing[0]} is still missing." if missing else None


def _awaited(data: DataConfig, daily: DailyConfig) -> list[str]:
    if not data.is_dated:
        return []
    is_held_out = isinstance(data.valid, list) and DATE_FIELD.search(data.valid[0])
    given = [data.valid if is_held_out else data.train, data.test, *(j.path for j in data.joins)]
    dated = [p for paths in given if isinstance(paths, list) for p in paths if DATE_FIELD.search(p)]
    day = daily.newest_day()
    return [on_day(path, day) for path in dict.fromkeys([daily.marker] if daily.marker else dated)]
