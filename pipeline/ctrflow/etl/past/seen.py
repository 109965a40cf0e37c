"""The newest rows that a snapshot holds, so that a refresh counts none of them again."""

from dataclasses import dataclass

import numpy as np

from ctrflow.etl.past.events import joined
from ctrflow.transform.texts import Array

SEEN_ROW = np.dtype([("time", "<f8"), ("identity", "<u8")])
MOST_ROWS = 1 << 20


@dataclass
class SeenRows:
    rows: Array  # all that are later than `since`
    since: float = -np.inf

    @classmethod
    def of(cls, seconds: Array, identities: Array) -> "SeenRows":
        rows = np.empty(len(seconds), SEEN_ROW)
        rows["time"], rows["identity"] = seconds, identities
        return cls(rows)

    @classmethod
    def none(cls) -> "SeenRows":
        return cls(np.empty(0, SEEN_ROW))

    def add(self, *others: "SeenRows") -> None:
        later = (own.rows.compress(own.rows["time"] > self.since) for own in others)
        self.rows = joined([self.rows, *later], SEEN_ROW)
        if len(self.rows) > MOST_ROWS:
            self.since = float(np.partition(self.rows["time"], -MOST_ROWS - 1)[-MOST_ROWS - 1])
            self.rows = self.rows.compress(self.rows["time"] > self.since)

    def ordered(self) -> Array:
        return self.rows.take(np.argsort(self.rows["identity"]))


class NewRows:
    """Tells new rows from seen ones, block by block. Each seen row stands for one equal row."""

    def __init__(self, seen: SeenRows) -> None:
        self.since = seen.since
        self._identities, self._left = np.unique(seen.rows["identity"], return_counts=True)
        self.too_old = 0

    def among(self, block: SeenRows) -> Array:
        is_new, identities = block.rows["time"] > self.since, block.rows["identity"]
        self.too_old += int(np.count_nonzero(~is_new))
        if len(self._identities):
            places = np.searchsorted(self._identities, identities).clip(max=len(self._left) - 1)
            alike = np.flatnonzero(is_new & (self._identities[places] == identities))
            alike = alike[np.argsort(places[alike], kind="stable")]
            places = places[alike]
            is_seen = np.arange(len(places)) - np.searchsorted(places, places) < self._left[places]
            is_new[alike[is_seen]] = False
            np.subtract.at(self._left, places[is_seen], 1)
        return is_new
