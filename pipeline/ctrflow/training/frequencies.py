"""About how often each id is in the training rows. Every rank counts for itself, and alike."""

from itertools import accumulate

import numpy as np

from ctrflow.dataset.encoded import Split
from ctrflow.dataset.loader import spread_chunks
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array

_COUNTED_CHUNKS = 64  # 4 million rows
_MOST_COUNTERS = 1 << 23  # of a table; a larger one's ids share them


class Frequencies:
    def __init__(self, spec: ModelSpec, training: Split) -> None:
        features, self._averages = spec.features, spec.architecture.pooling == "mean"
        sizes = [min(rows, _MOST_COUNTERS) for rows in features.tables.values()]
        starts = dict(zip(features.tables, accumulate(sizes, initial=0), strict=False))
        offsets = np.array([starts[feature.table] for feature in features.sparse], np.int64)
        pooled = offsets[: len(spec.pooled)]
        self._singles, self._bags = np.split(pooled, [len(features.single_valued)])
        self._counts, counted = np.zeros(sum(sizes), np.float32), 0
        for chunk in spread_chunks(training, _COUNTED_CHUNKS):
            counted += len(chunk)
            for places in self._places(chunk):
                np.add.at(self._counts, places.ravel(), np.float32(1))
        self._scale = np.float32(spec.lineage.rows / counted)

    def of(self, batch: Batch) -> Array:
        """[rows, pooled columns]. A bag has the harmonic mean of its items' counts.

        The mean of m vectors is about 1/m as large in the square, so it counts as m times rarer.
        """
        singles, *items = (np.maximum(self._counts.take(own), 1) for own in self._places(batch))
        columns = [singles]
        for counts, bags in zip(items, batch.bags, strict=False):
            rarities = np.add.reduceat(1 / counts, bags.offsets[:-1])
            columns.append((1 if self._averages else bags.lengths) / rarities)
        result: Array = np.column_stack(columns).astype(np.float32, copy=False) * self._scale
        return result

    def _places(self, batch: Batch) -> list[Array]:
        pairs = zip(
            [batch.ids, *(bags.ids for bags in batch.bags[: len(self._bags)])],
            [self._singles, *self._bags],
            strict=True,
        )
        return [(ids & np.int32(_MOST_COUNTERS - 1)) + offsets for ids, offsets in pairs]
