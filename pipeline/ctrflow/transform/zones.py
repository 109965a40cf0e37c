"""A time zone as a table of its offsets, so that a server needs no time zone database."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .texts import Array


@dataclass(frozen=True)
class Zone:
    """Moments are seconds since 1970 in UTC, and local times the same on the zone's clocks."""

    name: str
    changes: list[int]  # the moments at which the offset changes
    offsets: list[int]  # in seconds: before each change, and after the last

    @classmethod
    def of(cls, raw: dict[str, Any] | None) -> "Zone | None":
        return cls(**raw) if raw else None

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        return np.array(self.changes, np.float64), np.array(self.offsets, np.float64)

    def local(self, moments: Array) -> Array:
        changes, offsets = self._table
        local: Array = moments + offsets[np.searchsorted(changes, moments, "right")]
        return local

    def steady(self, moments: Array) -> Array:
        """Local times that stand still when the clocks go back, so that no day begins twice."""
        changes, offsets = self._table
        reached = np.append(-np.inf, changes + offsets[:-1] - 1e-3)
        places = np.searchsorted(changes, moments, "right")
        local: Array = np.maximum(moments + offsets[places], reached[places])
        return local

    def moments(self, local: Array) -> Array:
        """A time that the clocks repeat or skip has the offset from before the change."""
        changes, offsets = self._table
        ends = changes + np.maximum(offsets[:-1], offsets[1:])
        moments: Array = local - offsets[np.searchsorted(ends, local, "right")]
        return moments
