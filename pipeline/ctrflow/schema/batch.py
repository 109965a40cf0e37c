"""Encoded rows as NumPy arrays: what every training backend consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctrflow.transform.bags import Bags
from ctrflow.transform.features import Values
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.inputs import Inputs, Places, take, unpack
from ctrflow.transform.kinds.vector import INPUT_PREFIX
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class Share:
    """A rank's place in a batch. All shares are equally long: the last row fills them up."""

    first: int
    whole_rows: int

    def places(self, rows: int) -> Array:
        """In the whole batch."""
        return np.minimum(np.arange(self.first, self.first + rows), self.whole_rows - 1)


@dataclass(frozen=True)
class Batch:
    """`batch["price"]` is a feature's values, and `batch.labels["click"]` a task's."""

    places: Places
    inputs: Inputs  # packed, so that one operation serves all features of a kind
    labels: dict[str, Array]  # float32 [rows], and NaN where not known
    weights: Array | None = None  # float32 [rows]
    row_ids: Array | None = None  # int64 [rows], for held-out rows
    positions: Array | None = None  # int32 [rows]: the slot of each; see `schema.positions`
    share: Share | None = None  # if other ranks have the batch's other rows

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, feature: str) -> Values:
        return unpack(self.inputs, self.places[feature])

    @property
    def whole_rows(self) -> int:
        """Of all ranks."""
        return self.share.whole_rows if self.share else len(self)

    @property
    def real_rows(self) -> int:
        """Those after them only fill up a share."""
        return min(max(self.whole_rows - (self.share.first if self.share else 0), 0), len(self))

    @property
    def dense(self) -> Array:
        """float32 [rows, columns]: the components of `data.vectors`, and then `scalars`."""
        vectors = [own for name, own in self.inputs.items() if name.startswith(INPUT_PREFIX)]
        return np.hstack([*map(np.asarray, vectors), self.scalars]) if vectors else self.scalars

    @property
    def scalars(self) -> Array:
        """float32 [rows, dense features]"""
        return self._matrix("dense", np.float32)

    @property
    def ids(self) -> Array:
        """[rows, id features], each within its own table."""
        return self._matrix("ids", np.int32)

    @property
    def bags(self) -> list[Bags]:
        return [values for values in self.inputs.values() if isinstance(values, Bags)]

    def take(self, rows: Array | slice) -> "Batch":
        return Batch(
            self.places,
            take(self.inputs, rows),
            {task: values[rows] for task, values in self.labels.items()},
            None if self.weights is None else self.weights[rows],
            None if self.row_ids is None else self.row_ids[rows],
            None if self.positions is None else self.positions[rows],
        )

    def without_lists(self) -> "Batch":
        kept = {name: own for name, own in self.inputs.items() if name in ("dense", "ids")}
        return replace(self, inputs=kept)

    def padded(self, rows: int) -> "Batch":
        """Filled up with copies that weigh nothing. The mean of weighted losses stays as it was."""
        if rows == len(self):
            return self
        places = np.arange(rows)
        filled = self.take(places % len(self))
        weights = (places < len(self)) * np.float32(rows / len(self))
        if filled.weights is not None:
            weights *= filled.weights
        return replace(filled, weights=weights)

    @classmethod
    def concatenate(cls, parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        return cls(
            parts[0].places,
            {name: _joined([part.inputs[name] for part in parts]) for name in parts[0].inputs},
            {name: _joined([part.labels[name] for part in parts]) for name in parts[0].labels},
            _joined([part.weights for part in parts]),
            _joined([part.row_ids for part in parts]),
            _joined([part.positions for part in parts]),
        )

    def _matrix(self, name: str, empty_type: type) -> Array:
        values = self.inputs.get(name)
        return values if isinstance(values, np.ndarray) else np.empty((len(self), 0), empty_type)


def _joined(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], Bags | IndexedRows):
        return parts[0].concatenate(parts)
    return np.concatenate(parts)
