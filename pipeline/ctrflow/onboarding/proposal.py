"""`ctrflow init`: a short, commented config for a file."""

import os
import re
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.config.loading import validate
from ctrflow.config.outcomes import MOST_TASKS
from ctrflow.config.yaml_text import inline_yaml, parse_yaml
from ctrflow.errors import UserError, quoted
from ctrflow.onboarding.labels import (
    LabelGuess,
    choose_label,
    describe_label,
    is_position,
    leak_reason,
)
from ctrflow.onboarding.lists import as_sequence
from ctrflow.onboarding.outcomes import as_task, doubt_about, task_name
from ctrflow.onboarding.roles import ROW_ID, Column, Role, guess_role
from ctrflow.onboarding.sampling import FileSample, take_sample
from ctrflow.readers.layout import ReadSpec
from ctrflow.readers.reader import inspect_files
from ctrflow.transform.times import parse_time

_LEAST_PERIODS, _MOST_HOURLY_DAYS = 6, 60

Setting = tuple[object, str]  # a value and its comment


def propose(data: str, label: str | None, folder: Path | None) -> str:
    """The config's text. Its path to the data is relative to `folder`, if it lies below that."""
    location = storage.absolute(data)
    sample = take_sample(location)
    columns = _columns(sample)
    labels = columns.pop(choose_label(columns, label).name)
    guess = describe_label(labels)
    tasks: dict[str, object] = {}
    outcomes = []
    for column in list(columns.values()):
        if len(tasks) < MOST_TASKS and (task := as_task(column, guess)):
            tasks[task_name(column, [labels.name, *tasks])] = task
            outcomes.append(columns.pop(column.name))
    roles = _roles(sample, columns, guess)
    sequences = _sequences(roles, columns)
    roles = {name: role for name, role in roles.items() if name not in sequences}
    left_out = [f"Left out {quoted(n)}: {r.detail}." for n, r in roles.items() if r.kind == "none"]
    used = [columns[name] for name, role in roles.items() if role.kind != "none"]
    if all(role.kind in ("none", "position") for role in roles.values()):
        raise UserError(" ".join([f"{data} has no column to learn from.", *left_out]))

    used += outcomes
    doubts = filter(None, (doubt_about(column, guess) for column in outcomes))
    is_below = folder and "://" not in location and Path(location).is_relative_to(folder)
    settings: dict[str, Setting] = {
        "train": (os.path.relpath(location, folder) if is_below else location, ""),
        "columns": (sample.listed_columns, "the file has no header: rename these as you like"),
        "decimal": (_decimal_setting(used, labels), "check this: the mark could group thousands"),
        "missing": (sorted({m for column in used for m in column.markers}), "besides empty cells"),
        "label": (guess.setting, guess.why),
        "tasks": (tasks, ""),
        **_feature_settings(roles, columns),
        "sequences": (sequences, "each list must end with its newest item"),
    }
    if bad_rows := sample.bad_rows + int(np.isnan(guess.target).sum()):
        share = bad_rows / (sample.bad_rows + len(guess.target))
        settings["bad_rows"] = ("skip", f"{bad_rows:,} in the sample are malformed or unlabelled")
        if share > 0.005:
            settings["max_bad_share"] = (min(round(2 * share + 0.01, 2), 1), "")
    lines = [
        f"# Proposed from {len(guess.target):,} rows. Check each column's role before you run it.",
        f"name: {inline_yaml(_name(location))}",
        "data:",
        *(line for key, setting in settings.items() for line in _lines(key, *setting)),
        *(f"  # {_printable(reason)}" for reason in (*doubts, *left_out)),
    ]
    text = "\n".join(lines) + "\n"
    config = validate(Config, parse_yaml(text), "The proposed config")
    inspect_files([location], ReadSpec.for_training(config.data), "DATA")
    return text


def _columns(sample: FileSample) -> dict[str, Column]:
    """A file has one decimal mark: the one under which more of its columns are numbers."""
    points = {name: Column(name, texts) for name, texts in sample.columns.items()}
    fractions = {
        mark: sum(
            any(mark in text for text in column.distinct)
            and all(re.fullmatch(rf"[-+]?\d+([{mark}]\d+)?", text) for text in column.distinct)
            for column in points.values()
        )
        for mark in ".,"
    }
    if fractions[","] <= fractions["."]:
        return points
    return {name: replace(column, decimal=",") for name, column in points.items()}


def _roles(sample: FileSample, columns: dict[str, Column], label: LabelGuess) -> dict[str, Role]:
    roles = dict.fromkeys(sample.unreadable, Role("none", "it is nested, or its name is unusable"))
    for name, column in columns.items():
        role = guess_role(column, is_list=name in sample.lists)
        if role.kind != "none" and is_position(column, label):
            role = Role("position")
        if role.kind in ("time", "position") and role.kind in (own.kind for own in roles.values()):
            role = Role("none", f"it is a second {role.kind} column")
        if role.kind != "none" and (why := leak_reason(column, label)):
            role = Role("none", why)
        roles[name] = role
    return roles


def _sequences(roles: dict[str, Role], columns: dict[str, Column]) -> dict[str, storage.Json]:
    """A column of long lists has passed for a row id, and one of short lists for a category."""
    ids = [columns[name] for name, role in roles.items() if role.kind in ("categorical", "integer")]
    found = {
        name: sequence
        for name, role in roles.items()
        if role.kind in ("categorical", "multi_valued") or role == ROW_ID
        if (sequence := as_sequence(columns[name], ids))
    }
    return {name: own for name, own in found.items() if own["of"] not in found}


def _decimal_setting(used: list[Column], labels: Column) -> str | None:
    """Set only where detection would not settle it."""
    numeric = [column for column in (*used, labels) if column.numbers is not None]
    marked = [t for column in numeric for t in column.texts[:900].tolist() if column.decimal in t]
    if any(not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text) for text in marked):
        return None
    if marked:
        return "."  # with a comma, groups of three are likelier thousands than decimals
    return "," if labels.decimal == "," else None


def _feature_settings(roles: dict[str, Role], columns: dict[str, Column]) -> dict[str, Setting]:
    def of(*kinds: str) -> dict[str, str]:
        return {name: role.detail for name, role in roles.items() if role.kind in kinds}

    time = next(({"column": name, "format": pattern} for name, pattern in of("time").items()), None)
    may_be_codes = any(columns[name].is_whole for name in of("dense"))
    doubt = "some hold whole numbers: if those are ids, move them to categorical"
    return {
        "dense": (list(of("dense")), doubt if may_be_codes else ""),
        "categorical": (list(of("categorical", "integer")), ""),
        "integer": (list(of("integer")), "in these, 260.0 means 260"),
        "multi_valued": (of("multi_valued"), ""),
        "vectors": (list(of("vector")), ""),
        "position": (next(iter(of("position")), None), "explains clicks; requests do not bring it"),
        "time": (time, "adds the hour and the weekday"),
        "past": (
            _past(columns[time["column"]], time["format"])
            if time and of("categorical", "integer")
            else None,
            "adds counters, and validates on the newest rows",
        ),
    }


def _past(time: Column, pattern: str) -> dict[str, str] | None:
    """If each row has a time, and the times span enough periods to learn from."""
    seconds = np.array([parse_time(text, pattern) for text in set(time.texts.tolist())])
    if np.isnan(seconds).any():
        return None
    hours, days = (len(np.unique(seconds // length)) for length in (3600, 86_400))
    if hours < _LEAST_PERIODS:
        return None
    return {
        "every": "1h" if days < hours and days <= _MOST_HOURLY_DAYS else "1d",
        "counters": "auto",
    }


def _lines(key: str, value: object, comment: str) -> list[str]:
    if not value:
        return []
    lines = [f"  {key}: {inline_yaml(value)}"]
    if isinstance(value, list) and all(re.fullmatch(r"\w+", item) for item in value):
        lines = textwrap.wrap(lines[0], 96, subsequent_indent="    ", break_long_words=False)
    if isinstance(value, dict) and len(lines[0]) > 96:
        entries = (inline_yaml({name: own})[1:-1] for name, own in value.items())
        lines = [f"  {key}:", *(f"    {entry}" for entry in entries)]
    if comment and len(lines[0] + comment) > 96:
        return [f"  # {_printable(comment)}", *lines]
    return [f"{lines[0]}  # {_printable(comment)}" if comment else lines[0], *lines[1:]]


def _printable(comment: str) -> str:
    """YAML ends a comment at more characters than a newline."""
    return "".join(character if character.isprintable() else "?" for character in comment)


def _name(location: str) -> str:
    stem = location.rstrip("/").rpartition("/")[2].partition(".")[0]
    return "-".join(re.findall(r"[A-Za-z0-9]+", stem))[:60] or "clicks"
