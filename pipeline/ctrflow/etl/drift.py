"""The data check: each input's profile against the champion's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ctrflow.config import Config
from ctrflow.etl.histograms import stability_index
from ctrflow.storage import Json

_DEVIATIONS = 4  # a rate that is nearer to the champion's may be chance


@dataclass(frozen=True)
class Finding:
    level: Literal["warn", "stop"]
    text: str


def comparable(reference: Json, then: Config, now: Config) -> Json:
    """The champion's profiles, without the measures whose meaning the config has changed."""

    def kept(column: str, measures: Json) -> Json:
        ours, theirs = _settings_behind(now, column), _settings_behind(then, column)
        return {name: value for name, value in measures.items() if ours[name] == theirs[name]}

    is_same_label = (then.data.label, then.data.weight) == (now.data.label, now.data.weight)
    return {
        key: {
            "rows": profile["rows"],
            "label_rate": profile["label_rate"] if is_same_label else None,
            "columns": {name: kept(name, own) for name, own in profile["columns"].items()},
        }
        for key, profile in reference.items()
    }


def _settings_behind(config: Config, column: str) -> dict[str, object]:
    """For each measure of a column, the settings that move it though the logs stay the same."""
    data, table = config.data, config.table_of(column)
    reading = (
        (
            column in data.dense,
            column in data.integer,
            data.separators.get(column),
            data.sequences.get(column),
        ),
        (sorted(data.missing), data.crosses.get(column), bool(data.model_size)),
    )
    options = config.etl.categorical_options(table) if table in config.vocabulary_tables else None
    ids = reading, options, config.etl.shared.get(table)
    return {"missing_rate": reading, "histogram": reading, "unknown_rate": ids}


def findings(config: Config, inputs: Json, reference: Json) -> list[Finding]:
    """Both are profiles by day, or else by input. A new day is compared with the newest."""
    newest = max((key for key in reference if key[0].isdigit()), default="")
    is_daily, found = config.data.is_dated or bool(config.schedule), []
    for key, now in inputs.items():
        is_day = key[0].isdigit()
        if (then := reference.get(newest if is_day and key not in reference else key)) is None:
            continue
        for name, size, text in _changes(now, then, is_binary=config.data.label.spec.is_binary):
            if name == "shift" and is_day and key < newest and key not in reference:
                continue  # a rebuild's older days differ by drift alone
            limits = config.checks.limits(name, stops_by_default=is_daily)
            level: Literal["warn", "stop"] = "stop" if size > (limits.stop or math.inf) else "warn"
            if size > ((limit := getattr(limits, level)) or math.inf):
                place = key if is_day else f"data.{key}"
                setting = f"checks.{name}.{level} is {limit:g}"
                found.append(Finding(level, f"{place}: {text} ({setting})."))
    return sorted(found, key=lambda finding: finding.level)


def _changes(now: Json, then: Json, *, is_binary: bool) -> Iterator[tuple[str, float, str]]:
    def is_beyond_chance(ours: float, theirs: float) -> bool:
        mean = (ours * now["rows"] + theirs * then["rows"]) / (now["rows"] + then["rows"])
        variance = mean * (1 - mean) * (1 / now["rows"] + 1 / then["rows"])
        return bool((ours - theirs) ** 2 > _DEVIATIONS**2 * variance)

    rows = now["rows"], then["rows"]
    yield "rows", _factor(*rows), "it has {:,} rows, against {:,}".format(*rows)
    rates = now["label_rate"], then["label_rate"]
    if None not in rates and is_binary and is_beyond_chance(*rates):
        text = "the click rate is {:.2%}, against {:.2%}".format(*rates)
        yield "label_rate", _factor(*rates), text
    elif None not in rates and not is_binary and min(rates) >= 0:
        text = "the mean label is {:.4g}, against {:.4g}".format(*rates)
        yield "label_rate", _factor(*rates), text
    for column in (column for column in now["columns"] if column in then["columns"]):
        ours, theirs = now["columns"][column], then["columns"][column]
        for name, what in (("missing_rate", "missing"), ("unknown_rate", "unknown")):
            if name in ours and name in theirs and is_beyond_chance(ours[name], theirs[name]):
                text = f"{ours[name]:.0%} of column {column} is {what}, against {theirs[name]:.0%}"
                yield name, ours[name] - theirs[name], text
        if "histogram" in ours and "histogram" in theirs:
            index = stability_index(ours["histogram"], theirs["histogram"])
            yield "shift", index, f"the values of column {column} have shifted by {index:.2f}"


def _factor(ours: float, theirs: float) -> float:
    return 1.0 if ours == theirs else max(ours, theirs) / max(min(ours, theirs), 1e-12)
