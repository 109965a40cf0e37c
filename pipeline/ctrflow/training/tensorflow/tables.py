"""The tables of one width in a step: one gather and one update for each store."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from ctrflow.models.settings import Optimizer
from ctrflow.training.tensorflow.lookups import LookupIndices, StoreGroup
from ctrflow.training.tensorflow.network import side_by_side
from ctrflow.training.tensorflow.stores import Compile, Rate, RowStore, StoreShard


class TableVariables:
    def __init__(
        self, group: StoreGroup, optimizer: Optimizer, devices: Sequence[str], compiled: Compile
    ) -> None:
        self._group, self.columns = group, group.width * len(group.pieces)
        self._stores = [
            RowStore(rows, group.width, optimizer, device, compiled)
            for rows, device in zip(group.rows, devices, strict=True)
        ]
        self._pool, self.row_gradients = compiled(self._pooled), compiled(self._unpooled)

    def vectors(self, lookup: LookupIndices) -> tf.Tensor:
        """The group's pieces, side by side."""
        pairs = zip(self._stores, lookup.distinct, strict=True)
        return self._pool(tf.concat([store.gather(rows) for store, rows in pairs], 0), lookup)

    def update(self, lookup: LookupIndices, gradients: tf.Tensor, rate: Rate) -> None:
        parts = [gradients]
        if len(self._stores) > 1:
            parts = tf.split(gradients, [tf.size(rows) for rows in lookup.distinct])
        for store, rows, own in zip(self._stores, lookup.distinct, parts, strict=True):
            store.update(rows, own, rate)

    def shards(self) -> Iterator[StoreShard]:
        for store, held, starts in zip(
            self._stores, self._group.regions, self._group.starts, strict=True
        ):
            yield from (StoreShard(r, store, starts[table]) for table, r in held.items() if r.rows)

    def _pooled(self, rows: tf.Tensor, lookup: LookupIndices) -> tf.Tensor:
        group, count = self._group, tf.shape(lookup.singles)[0]
        parts = [
            tf.reshape(tf.gather(rows, lookup.singles), [count, len(group.singles) * group.width])
        ]
        if group.bags:
            items = tf.gather(rows, lookup.items) * lookup.shares[:, None]
            sums = tf.math.unsorted_segment_sum(items, lookup.bags, count * len(group.bags))
            parts.append(tf.reshape(sums, [count, len(group.bags) * group.width]))
        return side_by_side(parts)

    def _unpooled(self, gradients: tf.Tensor, lookup: LookupIndices) -> tf.Tensor:
        """From the vectors' gradients to the distinct rows'."""
        group, rows = self._group, tf.add_n([tf.size(rows) for rows in lookup.distinct])
        singles, bags = tf.split(gradients, [len(group.singles) * group.width, -1], 1)
        values, places = tf.reshape(singles, [-1, group.width]), tf.reshape(lookup.singles, [-1])
        sums = [tf.math.unsorted_segment_sum(values, places, rows)] if group.singles else []
        if group.bags:
            items = tf.gather(tf.reshape(bags, [-1, group.width]), lookup.bags)
            items *= lookup.shares[:, None]
            sums.append(tf.math.unsorted_segment_sum(items, lookup.items, rows))
        return tf.add_n(sums)
