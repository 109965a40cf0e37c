"""Encoded rows in which some features have the values of other rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import GOLDEN, Array, mix


@dataclass(frozen=True)
class Shuffle:
    rows: Batch
    donors: Batch  # one for each row
    pool: Batch  # that the donors were drawn from
    crosses: Mapping[str, list[str]]

    @classmethod
    def of(
        cls, rows: Batch, pool: Batch, crosses: Mapping[str, list[str]], random: np.random.Generator
    ) -> "Shuffle":
        """Donors are drawn by weight, and with replacement, which keeps rows independent."""
        chances = np.asarray(pool.weights, np.float64)
        drawn = random.choice(len(pool), len(rows), p=chances / chances.sum())
        return cls(rows, pool.take(drawn), pool, crosses)

    def without(self, features: Collection[str]) -> Batch:
        inputs = dict(self.rows.inputs)
        for name in features:
            place = self.rows.places[name]
            if place.column is None:
                inputs[place.input] = self.donors.inputs[place.input]
                continue
            matrix = np.asarray(inputs[place.input])
            if matrix is self.rows.inputs[place.input]:
                matrix = inputs[place.input] = matrix.copy()
            is_cross = name in self.crosses
            matrix[:, place.column] = self._cross(name, features) if is_cross else self.donors[name]
        return replace(self.rows, inputs=inputs)

    def _cross(self, name: str, shuffled: Collection[str]) -> Array:
        """Its id for the new mix of parts, if a row of the pool has that mix, or else the donor's.

        The donor's alone would also take away what the other parts tell.
        """
        parts, donated = self.crosses[name], np.asarray(self.donors[name])
        places = self.rows.places
        if not all(part in places for part in parts):
            return donated
        wanted = _key([(self.donors if part in shuffled else self.rows)[part] for part in parts])
        known, firsts = np.unique(_key([self.pool[part] for part in parts]), return_index=True)
        at = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        # Rare values share an id, and the cross may still tell them apart.
        is_found = (known[at] == wanted) & (wanted != _key([self.donors[own] for own in parts]))
        return np.where(is_found, np.asarray(self.pool[name])[firsts[at]], donated)


def _key(parts: list[object]) -> Array:
    ids = (np.asarray(own).astype(np.uint64) for own in parts)
    return reduce(lambda first, second: mix(first * GOLDEN + second), ids)
