"""Logs whose items live for hours, and the past computed plainly, row by row."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from support import day

HOUR, DAY = 3600, 86_400
START = int(pd.Timestamp(day(1), tz="UTC").timestamp())
NEWS = {
    "train": "train.csv",
    "label": "y",
    "time": {"column": "t", "format": "unix", "features": []},
    "categorical": ["user", "item", "tab"],
    "past": {
        "every": "1h",
        "counters": ["item", ["user", "tab"]],
        "histories": {"read": {"of": "item", "by": "user", "where": "y", "length": 4}},
    },
}


def news_logs(hours, rows_per_hour=120, seed=0):
    """An item's appeal decides the click, and it is shown for six hours. `p` is the true chance."""
    random, world = np.random.default_rng(seed), np.random.default_rng(3)
    rows = hours * rows_per_hour
    seconds = np.sort(random.integers(hours * HOUR, size=rows))
    users, tabs = random.integers(30, size=rows), random.integers(3, size=rows)
    items = seconds // HOUR + random.integers(6, size=rows)
    logit = 1.5 * world.normal(size=9999)[items] + 0.5 * world.normal(size=30)[users] - 0.5
    p = 1 / (1 + np.exp(-logit))
    columns = {"user": users, "item": items, "tab": tabs, "t": START + seconds, "p": p}
    return pd.DataFrame(columns | {"y": (random.random(rows) < p).astype(int)})


def write_news_days(logs):
    Path("logs").mkdir(exist_ok=True)
    for number, rows in logs.groupby((logs["t"] - START) // DAY):
        rows.to_csv(f"logs/{day(number + 1)}.csv", index=False)


class PlainPast:
    """The manual's definitions. A row is a dict with `t` and `y`, and "" is a missing value."""

    def __init__(self, rows, every=HOUR, delay=0, memory=90 * 24, half_lives=(0.5, 24)):
        self.rows, self.every, self.delay, self.memory = rows, every, delay, memory
        self.half_lives = (*half_lives, math.inf)

    def visible(self, row, key):
        """The earlier rows with its key, each with the periods since it entered the snapshots."""
        period = row["t"] // self.every
        return [
            (period - (other["t"] + self.delay) // self.every - 1, other)
            for other in sorted(self.rows, key=lambda other: other["t"])
            if other["t"] < period * self.every - self.delay
            and all(other[name] == row[name] != "" for name in key)
        ]

    def sums(self, row, key, power=1):
        kept, last = [], 0
        for age, other in reversed(self.visible(row, key)):
            if age - last > self.memory:
                break
            kept, last = [*kept, (age, other)], age
        weights = [[0.5 ** (age / life) for age, _ in kept] for life in self.half_lives]
        labels = [other["y"] ** power for _, other in kept]
        return np.sum(weights, 1), np.dot(weights, labels), [age for age, _ in kept]

    def counter(self, row, key, is_binary=True):
        rows, positives, ages = self.sums(row, key)
        all_rows, all_positives, _ = self.sums(row, [])
        overall = all_positives[-1] / all_rows[-1] if all_rows[-1] else 0
        expected = rows * overall
        if is_binary:
            odds = (positives + 2) / (rows - positives + 2)
            rates = np.log(odds / ((expected + 2) / (rows - expected + 2)))
        else:
            variance = self.sums(row, [], 2)[1][-1] / (all_rows[-1] or 1) - overall**2
            rates = (
                (positives - expected) / (rows + 5) / (variance if variance > 1e-9 else 1) ** 0.5
            )
        spans = [max(ages) + 1, min(ages) + 1] if ages else [0, 0]
        logs = [np.sign(own) * np.log1p(np.abs(own)) / 4 for own in (rows, positives, spans)]
        return np.concatenate([logs[0], logs[1], rates, logs[2]])

    def history(self, row, of, by, length, where=None):
        """As pairs of a time and an item."""
        return [
            (other["t"], other[of])
            for age, other in self.visible(row, by)
            if age <= self.memory and other[of] != "" and (not where or other[where])
        ][-length:]


def measures(frame, *key):
    names = [
        f"{own}_{scale}"
        for own in ("rows", "positives", "rate")
        for scale in ("recent", "medium", "ever")
    ]
    return frame[[f"past.{'+'.join(key)}.{name}" for name in (*names, "age", "idle")]].to_numpy()


def past_columns(folder, split="valid"):
    """The held-out rows' counters and histories, before any vocabulary."""
    rows = pd.read_parquet(f"{folder}/raw/{split}")
    return rows.filter(regex=r"^past\.").assign(read=rows["read"].map(tuple))
