"""Encoded rows as a linear model's inputs: standardised numbers, and a column for each id."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ctrflow.schema.batch import Batch
from ctrflow.schema.positions import SLOTS
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class Inputs:
    """Weights are in the same order: the numbers', the first of which is 1, and then the ids'."""

    numbers: Array
    ids: sparse.csr_array

    def times(self, weights: Array) -> Array:
        first, second = np.split(weights.astype(np.float32), [self.numbers.shape[1]])
        outputs: Array = self.numbers @ first + self.ids @ second
        return outputs

    def transposed_times(self, by_row: Array) -> Array:
        by_row = by_row.astype(np.float32, copy=False)
        return np.concatenate([by_row @ self.numbers, self.ids.T @ by_row], dtype=np.float64)


class Design:
    def __init__(self, train: Batch) -> None:
        dense = train.dense
        self._lows, self._highs = dense.min(0), dense.max(0)
        self._means = dense.mean(0, np.float64).astype(np.float32)
        self._factors = 1 / np.maximum((dense - self._means).std(0), np.float32(1e-3))
        self._known = [np.unique(own) for own in (*train.ids.T, *(own.ids for own in train.bags))]
        self._slots = 0 if train.positions is None else SLOTS

    def inputs(self, rows: Batch, *, with_position: bool = True) -> Inputs:
        """The slots' columns come last. An id that the training rows lack counts for nothing."""
        numbers = np.ones((len(rows), 1 + len(self._means)), np.float32)
        np.clip(rows.dense, self._lows, self._highs, out=numbers[:, 1:])
        numbers[:, 1:] -= self._means
        numbers[:, 1:] *= self._factors
        singles = rows.ids.shape[1]
        blocks = [_single_valued(rows.ids, self._known[:singles])]
        for bags, known in zip(rows.bags, self._known[singles:], strict=True):
            places, is_known = _places(bags.ids, known)
            values = is_known * np.repeat(bags.lengths**-0.5, bags.lengths).astype(np.float32)
            parts = values, places, bags.offsets.astype(np.int32)
            blocks.append(sparse.csr_array(parts, (len(rows), len(known))))
        if self._slots:
            slots = rows.positions if with_position else None
            slots = np.full(len(rows), -1) if slots is None else slots
            blocks.append(_single_valued(slots[:, None], [np.arange(self._slots)]))
        return Inputs(numbers, sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0])


def _single_valued(ids: Array, known: list[Array]) -> sparse.csr_array:
    places, values = np.empty(ids.shape, np.int32), np.empty(ids.shape, np.float32)
    columns = 0
    for at, own in enumerate(known):
        found, values[:, at] = _places(ids[:, at], own)
        places[:, at], columns = found + columns, columns + len(own)
    offsets = np.arange(len(ids) + 1, dtype=np.int32) * np.int32(len(known))
    return sparse.csr_array((values.ravel(), places.ravel(), offsets), (len(ids), columns))


def _places(ids: Array, known: Array) -> tuple[Array, Array]:
    places = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    return places.astype(np.int32), known[places] == ids
