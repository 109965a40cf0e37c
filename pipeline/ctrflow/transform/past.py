"""What a transform keeps of the past: its periods, counters and histories.

A key is known by a 64-bit hash of its raw values, so it needs no vocabulary.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .texts import GOLDEN, Array, Texts, mix
from .zones import Zone

ABSENT = np.uint64(0)  # the hash of a missing value, and of a key that has one
SCALES = ("recent", "medium", "ever")
_DAY = 86_400


@dataclass(frozen=True)
class History:
    of: str
    by: list[str]
    where: str | None
    length: int
    table: str


@dataclass(frozen=True)
class Past:
    every: int  # seconds
    delay: int
    memory: int  # periods, after which an idle key or a history's entry is forgotten
    half_lives: list[float]  # in periods, of each scale but the last
    is_binary: bool
    counters: list[list[str]]
    histories: dict[str, History]
    zone: Zone | None = None  # on whose clocks periods of whole days begin

    @classmethod
    def of(cls, raw: dict[str, Any]) -> "Past":
        histories = {name: History(**own) for name, own in raw["histories"].items()}
        return replace(cls(**raw), histories=histories, zone=Zone.of(raw.get("zone")))

    def as_json(self) -> dict[str, Any]:
        return {key: own for key, own in asdict(self).items() if key != "zone" or own}

    def period_of(self, seconds: Array) -> Array:
        return np.floor_divide(self._on_clock(seconds), self.every).astype(np.int64)

    def first_to_hold(self, seconds: Array) -> Array:
        """The first period whose snapshot holds a row of this time."""
        due = np.floor_divide(self._on_clock(seconds) + self.delay, self.every)
        periods: Array = due.astype(np.int64) + 1
        return periods

    def start_of(self, period: int, less: int = 0) -> float:
        """The moment at which a period begins, or `less` seconds before that by the clock."""
        start = float(period * self.every - less)
        return float(self.zone.moments(np.array(start))) if self.zone else start

    def _on_clock(self, seconds: Array) -> Array:
        return self.zone.steady(seconds) if self.zone else seconds

    def decays(self, periods: Array) -> Array:
        """[n, scales]: what is left of a count after so many periods."""
        left: Array = np.exp2(-periods[:, None] / np.array([*self.half_lives, np.inf]))
        return left

    @property
    def key_columns(self) -> list[str]:
        keys = (*self.counters, *(own.by for own in self.histories.values()))
        return list(dict.fromkeys(name for key in keys for name in key))


def usual_half_lives(every: int) -> list[float]:
    """Mostly the last period; and a day, or a week if the period is a day."""
    return [0.5, max(_DAY / every, 4.0) if every < _DAY else 7.0]


def value_hashes(texts: Texts) -> Array:
    return np.where(texts.lengths > 0, texts.hashes(), ABSENT)


def key_hashes(parts: Sequence[Array]) -> Array:
    """From the hashes of each of a key's columns."""

    def pair(first: Array, second: Array) -> Array:
        return np.where(
            (first == ABSENT) | (second == ABSENT), ABSENT, mix(first * GOLDEN ^ second)
        )

    return reduce(pair, parts)
