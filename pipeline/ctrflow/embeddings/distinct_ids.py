"""A batch's distinct ids as TorchRec's bags of one, and the way from their rows to every id's.

Most ids of a batch are repeats, so far fewer vectors and gradients cross between the ranks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings import numba_update
from ctrflow.embeddings.groups import TableGroup
from ctrflow.jit import kernel
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class DistinctIds:
    """Of a group's tables, one after another."""

    ids: Array  # each within its own table
    counts: Array  # for each table
    places: Array  # of each of `TableGroup.ids` among them

    @classmethod
    def of(cls, group: TableGroup, batch: Batch) -> "DistinctIds":
        found, places = numba_update.distinct(group.ids(batch))
        order = np.argsort(found)
        found, sorted_places = found[order], np.empty_like(order)
        sorted_places[order] = np.arange(len(order))
        starts = np.array([rows.start for rows in group.tables.values()])
        counts = np.diff(np.searchsorted(found, starts), append=len(found))
        return cls(found - starts.repeat(counts), counts, sorted_places.take(places))

    def slots(self, keys: Array, stride: int) -> Array:
        """Each id's bag, where a table has so many keys, each with `stride` bags."""
        firsts = (keys.cumsum() - keys) * stride - (self.counts.cumsum() - self.counts)
        slots: Array = firsts.repeat(self.counts) + np.arange(len(self.ids))
        return slots


def repeat_rows(rows: Tensor, places: Tensor) -> Tensor:
    """`rows[places]`, whose gradient takes torch several times as long on a CPU."""
    if not rows.is_cpu:
        return rows.index_select(0, places)
    repeated: Tensor = _Repeat.apply(rows, places)  # type: ignore[no-untyped-call]
    return repeated


def load() -> None:
    """Now, so that the first step's time is a step's."""
    numba_update.load()
    _sums(np.empty((0, 2), np.float32), np.empty(0, np.int64), 0)


class _Repeat(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, places: Tensor) -> Tensor:
        context.places, context.rows = places.numpy(), len(rows)
        return torch.from_numpy(rows.detach().numpy().take(context.places, 0))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        sums = _sums(gradients[0].contiguous().numpy(), context.places, context.rows)
        return torch.from_numpy(sums), None


@kernel()
def _sums(gradients: Array, places: Array, rows: int) -> Array:
    sums = np.zeros((rows, gradients.shape[1]), np.float32)
    for at in range(len(places)):
        place = np.uint64(places[at])
        for i in range(gradients.shape[1]):
            sums[place, i] += gradients[at, i]
    return sums
