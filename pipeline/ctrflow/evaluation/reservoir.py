"""A random sample of rows that stream by, in which rare clicks are not lost."""

from dataclasses import replace

import numpy as np

from ctrflow import keyed
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.bags import Bags
from ctrflow.transform.texts import Array

_ROW_CELLS = 8  # the work that a row takes whatever its features, in values


def cells_per_row(rows: Batch) -> int:
    """The measure of work and of memory by which samples are sized."""
    some = rows.take(slice(256))
    values = (own.ids if isinstance(own, Bags) else own for own in some.inputs.values())
    return _ROW_CELLS + sum(np.asarray(own).size for own in values) // max(len(some), 1)


class Reservoir:
    """Each row draws a key from its place, and each class keeps those with the smallest keys.

    Clicks and other rows get half of the room each, and one class takes what the other leaves.
    """

    def __init__(self, task: TaskSpec, size: int, seed: int) -> None:
        self._task, self._size, self._seed = task, size, seed
        self._seen, self._counts, self._largest_keys = 0, np.zeros(2, int), np.ones(2)
        self._parts: list[Batch] = []
        self._keys = np.empty(0)

    @property
    def is_empty(self) -> bool:
        """Rows without a label or a weight are left out."""
        return not self._counts.any()

    def add(self, rows: Batch) -> None:
        keys = keyed.uniform(np.arange(self._seen, self._seen + len(rows)), self._seed, "reservoir")
        classes, known = self._classes(rows), self._task.known(rows.labels[self._task.name])
        known &= True if rows.weights is None else rows.weights > 0
        self._seen += len(rows)
        self._counts += np.bincount(classes[known], minlength=2)
        kept = np.flatnonzero(known & (keys <= self._largest_keys[classes]))
        if len(kept) or not self._parts:
            self._parts.append(rows.take(kept))
            self._keys = np.concatenate([self._keys, keys[kept]])
        if len(self._keys) > 1.5 * self._size:
            self._shrink()

    def sample(self, size: int | None = None) -> Batch:
        """With weights that make it stand for all rows. It holds each smaller sample."""
        self._shrink()
        rows = self._parts[0]
        if size is not None and size < len(rows):
            rows = rows.take(np.sort(np.concatenate(self._chosen(rows, size))))
        classes = self._classes(rows)
        weights = (self._counts / np.maximum(np.bincount(classes, minlength=2), 1))[classes]
        weights *= 1 if rows.weights is None else rows.weights
        return replace(rows, weights=weights.astype(np.float32))

    def _classes(self, rows: Batch) -> Array:
        classes: Array = (rows.labels[self._task.name] > 0) & self._task.is_binary
        return classes.astype(np.int8)

    def _chosen(self, rows: Batch, size: int) -> list[Array]:
        """Each class's places, by rising key."""
        order = np.argsort(self._keys)
        classes, rooms = self._classes(rows)[order], np.maximum(size // 2, size - self._counts)
        return [order[classes == own][: rooms[1 - own]] for own in (0, 1)]

    def _shrink(self) -> None:
        rows = self._parts[0] = Batch.concatenate(self._parts)
        del self._parts[1:]
        if len(rows) > self._size:
            chosen = self._chosen(rows, self._size)
            for own in (own for own in (0, 1) if 0 < len(chosen[own]) < self._counts[own]):
                self._largest_keys[own] = self._keys[chosen[own][-1]]
            kept = np.sort(np.concatenate(chosen))
            self._parts, self._keys = [rows.take(kept)], self._keys[kept]
