"""Giving every column of the logs and their side tables its part: a task, a role, or none."""

from dataclasses import dataclass, field, replace

from ctrflow.config.outcomes import MOST_TASKS
from ctrflow.errors import quoted
from ctrflow.onboarding.column import Column, Role
from ctrflow.onboarding.config_text import Noted
from ctrflow.onboarding.joins import Join, propose_join
from ctrflow.onboarding.labels import LabelGuess, is_position, plain_clicks
from ctrflow.onboarding.leaks import checked
from ctrflow.onboarding.lists import as_sequence
from ctrflow.onboarding.outcomes import (
    as_aftermath,
    as_task,
    doubt_about,
    outcome_values,
    task_name,
    with_doubt_about_totals,
)
from ctrflow.onboarding.roles import ROW_ID, UNNAMED_TIME, guess_role
from ctrflow.onboarding.tables import Table
from ctrflow.transform.texts import Array

_ANOTHER_TIME = (
    r"birth\w*|dob|sign ?up|regist\w*|joined|upload\w*|publish\w*|releas\w*|updated?|modified|"
    r"expir\w*|end|last|first|prev\w*|check ?(in|out)|ci|co|ingest\w*|load(ed)?|"
    r"(user|item) created|conver\w*|install\w*|attributed"
)
# A tenth of them validate. With fewer than 100, chance alone fails the gate's calibration.
_LEAST_POSITIVES = 1000
_UNREADABLE = Role("none", "it is nested, or its name is unusable")


@dataclass
class Features:
    label: Column
    guess: LabelGuess
    columns: dict[str, Column] = field(default_factory=dict)  # with a value for each logged row
    roles: dict[str, Role] = field(default_factory=dict)
    tasks: dict[str, Noted] = field(default_factory=dict)
    rare_tasks: list[str] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    _binary_tasks: dict[str, Array] = field(default_factory=dict)

    def of(self, kind: str) -> dict[str, Role]:
        return {name: role for name, role in self.roles.items() if role.kind == kind}

    def add_logs(self, logs: Table) -> None:
        self.columns |= logs.columns
        others = [column for column in logs.columns.values() if column is not self.label]
        others = [column for column in others if not self._add_task(column)]
        self.roles |= dict.fromkeys(logs.sample.unreadable, _UNREADABLE)
        for column in others:
            role = guess_role(column, self.guess.target)
            if role.kind != "none" and not self.of("position") and is_position(column, self.guess):
                role = Role("position", "clicks fall as it grows; requests do not bring it")
            role = checked(role, column, self.guess, self._binary_tasks)
            # A time that every row has is not that of an outcome, whatever its name.
            if role.kind != "none" and not (role.kind == "time" and column.is_full):
                role = as_aftermath(column, self.label) or with_doubt_about_totals(role, column)
            if role.kind != "time" and logs.dated and logs.dated.has_partition(column.name):
                role = Role("none", "it is a part of the date in the path")
            self.roles[column.name] = role
        self._keep_one_time()

    def add_side_tables(self, tables: list[Table]) -> None:
        """A table whose key comes from another waits for that one."""
        waiting: list[tuple[Table, str]] = []
        for table in tables:
            taken = {*self.columns, *self.roles}
            join = propose_join(table, self._keys(), taken)
            if isinstance(join, str):
                waiting.append((table, join))
            else:
                self._add_join(join)
        if 0 < len(waiting) < len(tables):
            self.add_side_tables([table for table, _ in waiting])
        else:
            self.doubts += [f"{table.shown} is not joined: {why}." for table, why in waiting]

    def find_sequences(self) -> None:
        """A column of long lists may have passed for a row id, and one of short ones for text."""
        ids = [self.columns[name] for name in self.of("categorical")]
        found = {
            name: sequence
            for name, role in self.roles.items()
            if role.kind in ("categorical", "multi_valued") or role == ROW_ID
            if name in self.columns and (sequence := as_sequence(self.columns[name], ids))
        }
        self.roles |= {name: own for name, own in found.items() if own.setting["of"] not in found}

    def _add_task(self, column: Column) -> bool:
        if not (task := as_task(column, self.guess)):
            return False
        if len(self.tasks) == MOST_TASKS:
            self.roles[column.name] = Role("none", "it is an outcome, and there are enough tasks")
            return True
        name = task_name(column, [self.label.name, *self.tasks])
        self.tasks[name] = Noted(*task)
        if plain_clicks(column) and (values := outcome_values(column)) is not None:
            self._binary_tasks[f"rows with {quoted(column.name)}"] = values
            self.rare_tasks += [name] if (values == 1).sum() < _LEAST_POSITIVES else []
        if doubt := doubt_about(column, self.guess):
            self.doubts.append(f"{quoted(column.name)}: {doubt}.")
        return True

    def _keep_one_time(self) -> None:
        """The event's own is on every row, and is finer than a date."""

        def likelihood(name: str) -> tuple[bool, bool, bool, int]:
            column = self.columns[name]
            is_sure, fineness = self.roles[name].reason != UNNAMED_TIME, len(column.distinct) // 100
            return column.is_full, not column.is_named(_ANOTHER_TIME), is_sure, fineness

        times = sorted(self.of("time"), key=likelihood, reverse=True)
        for name in times[1:]:
            self.roles[name] = Role("none", f"it is a time, and {quoted(times[0])} is the event's")
        if times and self.columns[times[0]].is_named(_ANOTHER_TIME):
            doubt = "it may not be the time of the event. If not, remove data.time and data.past"
            self.roles[times[0]] = replace(self.roles[times[0]], doubt=doubt)

    def _keys(self) -> list[Column]:
        """The id of a request is no feature, but may be a key."""
        return [
            self.columns[name]
            for name, role in self.roles.items()
            if name in self.columns and (role.kind == "categorical" or role.may_be_key)
        ]

    def _add_join(self, join: Join) -> None:
        for name in join.keys.keys() & self.of("dense").keys():
            self.roles[name] = Role("categorical", "the key of a side table")
        self.joins.append(join)
        self.columns |= join.columns
        for name, role in join.roles.items():
            if name in join.columns:
                role = checked(role, join.columns[name], self.guess, self._binary_tasks)
            self.roles[f"{name} of {join.table.shown}" if name in self.roles else name] = role
        if join.doubt:
            self.doubts.append(f"{join.table.shown}: {join.doubt}.")
