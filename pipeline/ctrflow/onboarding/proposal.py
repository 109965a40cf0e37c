"""`ctrflow init`: a short, commented config for logs and their side tables."""

import math
import os
import re
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

import numpy as np

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.config.daily import shifted
from ctrflow.config.loading import validate
from ctrflow.config.outcomes import MAIN
from ctrflow.config.yaml_text import parse_yaml
from ctrflow.errors import UserError, quoted
from ctrflow.onboarding.config_text import Noted, comment_lines, setting_lines
from ctrflow.onboarding.features import Features
from ctrflow.onboarding.folders import DatedPath, find_tables
from ctrflow.onboarding.joins import Join
from ctrflow.onboarding.labels import choose_label, describe_label
from ctrflow.onboarding.tables import Table
from ctrflow.readers.layout import ReadSpec
from ctrflow.readers.reader import inspect_files
from ctrflow.transform.texts import Array
from ctrflow.transform.times import parse_time

_LEAST_PERIODS, _MOST_HOURLY_DAYS = 6, 60
_MOST_DAYS, _MOST_TEST_DAYS, _MOST_GAPS = 90, 2, 1 / 3
_SEEN_TIMES = 20_000

Settings = dict[str, Noted]


def propose(data: Sequence[str], label: str | None, folder: Path | None) -> str:
    """The config's text. Its paths are relative to `folder`, where they lie below that."""
    locations = [storage.absolute(path) for path in data]
    log_paths, *side_paths = find_tables(locations, label)
    logs = Table.read(log_paths)
    features = _features(logs, side_paths, label)
    left_out = [f"{quoted(name)}: {role.reason}." for name, role in features.of("none").items()]
    if all(role.kind in ("none", "position") for role in features.roles.values()):
        raise UserError(" Left out ".join([f"{data[0]} has no column to learn from.", *left_out]))

    def written(paths: list[str]) -> str | list[str]:
        own = [
            os.path.relpath(path, folder) if folder and Path(path).is_relative_to(folder) else path
            for path in paths
        ]
        return own if own[1:] else own[0]

    daily = _daily(logs.dated) if logs.dated else {}
    path = written([logs.dated.pattern] if logs.dated and daily else log_paths)
    used = [name for name in logs.columns if name not in features.of("none")]
    section = {
        "train": Noted(path, "validation takes the day after training" if daily else ""),
        "test": Noted(path if daily and daily["test_days"].value else None),
        **logs.file_settings(used),
        "label": Noted(features.guess.setting, features.guess.why),
        "tasks": Noted(features.tasks),
        **_feature_settings(features),
        **_time_settings(features, is_dated=bool(daily)),
        "joins": Noted([own for join in features.joins if (own := _join(join, features, written))]),
        **_bad_row_settings(logs, features),
    }
    settings = {
        "name": Noted(_name(locations[0])),
        "schedule": Noted(daily and "0 6 * * *", "the logs are dated, so Airflow runs it daily"),
        "data": Noted(section),
        "daily": Noted(daily),
        "promotion": Noted(_promotion(features)),
    }
    doubts = [f"{quoted(name)}: {own.doubt}." for name, own in features.roles.items() if own.doubt]
    lines = [
        f"# Proposed from {len(features.guess.target):,} rows. Check each column's role.",
        *setting_lines(settings),
        *comment_lines("Left out:", left_out),
        *comment_lines("Unsure:", [own.replace("..", ".") for own in doubts] + features.doubts),
    ]
    text = "\n".join(lines) + "\n"
    config = validate(Config, parse_yaml(text), "The proposed config")
    inspect_files(log_paths, ReadSpec.for_training(config.data), "DATA")
    return text


def _features(logs: Table, side_paths: list[list[str]], label: str | None) -> Features:
    column = choose_label(logs.columns, label)
    features = Features(column, describe_label(column))
    if features.guess.doubt:
        features.doubts.append(f"{quoted(column.name)}: {features.guess.doubt}.")
    features.add_logs(logs)
    if features.tasks and label is None:
        features.doubts.append(f"{quoted(column.name)} is one of several outcomes. See --label.")
    tables = []
    for paths in side_paths:
        try:
            tables.append(Table.read(paths, is_side=True))
        except UserError as error:
            features.doubts.append(f"{storage.shown(paths[0])} is not joined: {error}")
    features.add_side_tables(tables)
    features.find_sequences()
    return features


def _daily(dated: DatedPath) -> Settings:
    """Empty if too many days are missing, as where the files are weekly."""
    first, last = map(date.fromisoformat, (dated.days[0], dated.days[-1]))
    span = [shifted(dated.days[-1], -ago) for ago in range((last - first).days + 1)][:_MOST_DAYS]
    gaps = sorted(set(span) - set(dated.days))
    if len(gaps) > _MOST_GAPS * len(span):
        return {}
    days = [day for day in span if day not in gaps]  # the newest first
    test_days = min(math.ceil(len(days) / 10), _MOST_TEST_DAYS, len(days) - 2)
    return {
        "train_days": Noted(
            sum(day < days[test_days] for day in span), f"for now, from {days[-1]} on"
        ),
        "test_days": Noted(test_days, "the newest. For a fresher model, remove this and data.test"),
        "exclude": Noted(gaps, "these have no files"),
    }


def _promotion(features: Features) -> Settings:
    guarded = [MAIN, *(name for name in features.tasks if name not in features.rare_tasks)]
    why = "the other tasks have too few positives for the gate to judge"
    return {"tasks": Noted(guarded, why)} if features.rare_tasks else {}


def _feature_settings(features: Features) -> Settings:
    def names(kind: str) -> Noted:
        return Noted([Noted(name, role.reason) for name, role in features.of(kind).items()])

    def entries(kind: str) -> Noted:
        return Noted({name: Noted(r.setting, r.reason) for name, r in features.of(kind).items()})

    return {
        "dense": names("dense"),
        "categorical": names("categorical"),
        "multi_valued": entries("multi_valued"),
        "sequences": entries("sequences"),
        "vectors": names("vectors"),
        "position": next(iter(names("position").value), Noted(None)),
    }


def _time_settings(features: Features, *, is_dated: bool) -> Settings:
    for name, role in features.of("time").items():
        column = features.columns[name]
        texts = column.distinct[:: -(-len(column.distinct) // _SEEN_TIMES)]
        seconds = np.array([parse_time(text, role.setting) for text in texts])
        time = {"column": name, "format": role.setting}
        time |= {} if (seconds % 86_400).any() else {"features": ["weekday"]}
        settings = {"time": Noted(time, "the event's time")}
        every = _period(seconds) if column.is_full else None
        if every and features.of("categorical"):
            why = "adds counters" + ("" if is_dated else ", and validates on the newest rows")
            settings["past"] = Noted({"every": every, "counters": "auto"}, why)
        elif every and not is_dated:
            settings["split"] = Noted({"by": "time"}, "validates on the newest rows")
        return settings
    return {}


def _period(seconds: Array) -> str | None:
    """If the times span enough periods to learn from."""
    hours, days = (len(np.unique(seconds // length)) for length in (3600, 86_400))
    if hours < _LEAST_PERIODS or np.isnan(seconds).any():
        return None
    return "1h" if days < hours and days <= _MOST_HOURLY_DAYS else "1d"


def _join(join: Join, features: Features, written: Callable[[list[str]], object]) -> Noted | None:
    """None if it would add nothing."""
    table, keys = join.table, list(join.keys)
    later_keys = {key for other in features.joins for key in other.keys}
    take = [n for n in join.columns if features.roles[n].kind != "none" or n in later_keys]
    if not take:
        return None
    settings = {
        "path": Noted(written([table.dated.pattern] if table.dated else table.paths)),
        "key": Noted(keys if keys[1:] else keys[0], f"found for {join.found:.0%} of the rows"),
        "take": Noted(take),
        **table.file_settings(take),
    }
    if renamed := {theirs: ours for ours, theirs in join.keys.items() if ours != theirs}:
        names = [renamed.get(name, name) for name in table.sample.names]
        settings["columns"] = Noted(names, "these give the key the name that it has in the logs")
        settings["skip_lines"] = Noted(table.sample.header_lines, "the file's own header")
    return Noted(settings)


def _bad_row_settings(logs: Table, features: Features) -> Settings:
    bad_rows = logs.sample.bad_rows + int(np.isnan(features.guess.target).sum())
    share = bad_rows / (logs.sample.bad_rows + len(features.guess.target))
    why = f"{bad_rows:,} in the sample are malformed or unlabelled"
    return {
        "bad_rows": Noted(bad_rows and "skip", why),
        "max_bad_share": Noted(share > 0.005 and min(round(2 * share + 0.01, 2), 1)),
    }


def _name(location: str) -> str:
    stem = location.rstrip("/").rpartition("/")[2].partition(".")[0]
    return "-".join(re.findall(r"[A-Za-z0-9]+", stem))[:60] or "clicks"
