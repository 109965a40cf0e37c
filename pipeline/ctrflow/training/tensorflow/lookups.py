"""The host's part of a lookup: which rows a batch needs from which store, and where each goes.

The host finds the distinct ids, so no shape in a step depends on values, and XLA can compile it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrflow.artifacts.chunks import Region
from ctrflow.embeddings.placement import PlacedTable
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array


class LookupIndices(NamedTuple):
    """Arrays on the host, and tensors in a step. A place is an index into the gathered rows."""

    distinct: tuple[Any, ...]  # the rows to gather, from each holder's store
    singles: Any  # places: [rows, single-valued columns]
    items: Any  # places of the multi-valued columns' values
    bags: Any  # for each item, its row * multi-valued columns + its column
    shares: Any  # for each item, its weight in the bag's vector


class VectorSlice(NamedTuple):
    """Some columns of a looked-up vector. Sorting pieces puts them in the network's order."""

    feature: int
    start: int
    width: int


class StoreGroup:
    """The slices of one width that some holders have. Each holder stores its own end to end."""

    def __init__(self, spec: ModelSpec, regions: Sequence[Mapping[str, Region]]) -> None:
        self.regions, self.width = regions, len(next(iter(regions[0].values())).columns)
        features, self._singles = spec.features.sparse, len(spec.features.single_valued)
        own = [at for at, feature in enumerate(features) if feature.table in regions[0]]
        self.singles = [at for at in own if at < self._singles]
        self.bags = [at for at in own if at >= self._singles]
        self._averages = spec.architecture.pooling == "mean"
        self.starts: list[dict[str, int]] = []  # of each table in each store
        self.rows: list[int] = []  # of each store, whose last is a spare one for padding
        for held in regions:
            ends = np.cumsum([0, *(len(region.rows) for region in held.values())]).tolist()
            self.starts.append(dict(zip(held, ends, strict=False)))
            self.rows.append(ends[-1] + 1)
        self._bases = np.cumsum([0, *self.rows])
        self._firsts = np.zeros((len(features), len(regions)), np.int64)
        self._rows_each = np.ones(len(features), np.int64)
        self.pieces = []
        for at in own:
            table = features[at].table
            self._firsts[at] = self._bases[:-1] + [starts[table] for starts in self.starts]
            self._rows_each[at] = len(regions[0][table].rows)
            self.pieces.append(VectorSlice(at, regions[0][table].columns.start, self.width))
        self._index = np.int32 if self._bases[-1] < 1 << 31 else np.int64
        self._capacities = {"distinct": 1, "items": 1}

    def lookups(self, batch: Batch, replicas: int = 1, *, pad: bool = False) -> list[LookupIndices]:
        """One for each equal part of the batch. All gather the whole batch's distinct rows."""
        singles = self._joint(batch.ids.take(self.singles, 1), self.singles)
        items, bags, shares = self._items(batch)
        distinct, places = self._distinct(np.concatenate([singles.ravel(), items]))
        singles, items = places[: singles.size].reshape(singles.shape), places[singles.size :]
        if pad:
            room = self._capacity("distinct", len(distinct[0]))
            distinct = (
                np.pad(distinct[0], (0, room - len(distinct[0])), constant_values=self.rows[0] - 1),
            )
        each = len(batch) // replicas * max(len(self.bags), 1)
        owned = [np.flatnonzero(bags // each == replica) for replica in range(replicas)]
        room = self._capacity("items", max(map(len, owned))) if pad else 0
        return [
            LookupIndices(
                distinct,
                rows,
                *(
                    np.pad(v[own], (0, max(room - len(own), 0)))
                    for v in (items, bags % each, shares)
                ),
            )
            for rows, own in zip(np.split(singles, replicas), owned, strict=True)
        ]

    def _joint(self, ids: Array, features: int | list[int]) -> Array:
        """Ids as if the holders' stores lay end to end."""
        if len(self.regions) == 1:
            return np.add(ids, self._firsts[features, 0])
        holders, within = np.divmod(ids, self._rows_each[features])
        return np.add(within, self._firsts[features, holders])

    def _items(self, batch: Batch) -> tuple[Array, Array, Array]:
        items, bags, shares = ([np.empty(0, np.int32)] for _ in range(3))
        for column, at in enumerate(self.bags):
            own = batch.bags[at - self._singles]
            lengths = own.lengths
            items.append(self._joint(own.ids, at))
            bags.append(np.repeat(np.arange(len(batch)) * len(self.bags) + column, lengths))
            shares.append(
                np.repeat(1 / lengths if self._averages else np.ones(len(batch)), lengths)
            )
        return (
            np.concatenate(items),
            np.concatenate(bags, dtype=np.int32),
            np.concatenate(shares, dtype=np.float32),
        )

    def _distinct(self, ids: Array) -> tuple[tuple[Array, ...], Array]:
        if len(self.regions) == 1:  # hashing is quicker than sorting
            encoded = pa.array(ids.astype(self._index)).dictionary_encode()
            return (encoded.dictionary.to_numpy(),), encoded.indices.to_numpy()
        distinct, places = np.unique(ids, return_inverse=True)
        parts = np.split(distinct, np.searchsorted(distinct, self._bases[1:-1]))
        own = [(p - base).astype(self._index) for p, base in zip(parts, self._bases, strict=False)]
        return tuple(own), places.astype(np.int32)

    def _capacity(self, name: str, needed: int) -> int:
        """It only grows, by doubling, since each new shape is compiled anew."""
        self._capacities[name] = max(self._capacities[name], 1 << (needed - 1).bit_length())
        return self._capacities[name]


def groups_held(
    spec: ModelSpec, placed: Mapping[str, PlacedTable], holders: Sequence[int]
) -> list[StoreGroup]:
    """Several holders must each have some rows of every table, perhaps none."""
    by_width: dict[int, list[dict[str, Region]]] = {}
    for table in placed:
        for piece in (piece for piece in placed[table].slices if piece.rank in holders):
            regions = by_width.setdefault(len(piece.columns), [{} for _ in holders])
            regions[holders.index(piece.rank)][table] = Region(table, piece.rows, piece.columns)
    return [StoreGroup(spec, regions) for regions in by_width.values()]
