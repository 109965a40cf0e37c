"""Hiding ids in training, so that a model meets as many unknown ones there as on new rows.

Without it, the unknown id stands only for the values that training saw once, or for none at all,
while on the next day it stands for every new user and item.
"""

from dataclasses import dataclass, replace

import numpy as np
from upath import UPath

from ctrflow import keyed
from ctrflow.dataset.encoded import Dataset, Split
from ctrflow.dataset.loader import SampledSplit
from ctrflow.schema.batch import Batch
from ctrflow.transform.ids import UNKNOWN_ID
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array

_SAMPLE = 4, 8192  # batches, and their rows
# Without any drift, held-out rows have about so many times the training rows' share of unknown ids,
# since a row's own value counts towards `min_count`. Hiding ids for those only costs accuracy.
_WITHOUT_DRIFT = 2.5
_LEAST_EXCESS, _LEAST_DEVIATIONS = 0.005, 3
_MOST_DROPPED = 0.9


@dataclass(frozen=True)
class UnknownIds:
    stops: Array  # of each id feature's range of them

    @classmethod
    def of(cls, encoded: UPath, dataset: Dataset) -> "UnknownIds":
        """A table that is hashed, binned or encoded upstream has none."""
        tables = {own.name: own for own in TransformSpec.load(encoded / "transform").tables}
        stops = [
            stop if table.kind == "vocabulary" and stop < table.rows else UNKNOWN_ID
            for own in dataset.features.sparse
            if not own.multi_valued
            for table, stop in [(tables[own.table], UNKNOWN_ID + tables[own.table].buckets)]
        ]
        return cls(np.array(stops, np.int64))

    def among(self, ids: Array) -> Array:
        is_unknown: Array = (ids >= UNKNOWN_ID) & (ids < self.stops)
        return is_unknown


@dataclass(frozen=True)
class IdDropout:
    """A training row takes the unknown ids of a random validation row, whose label plays no part.

    So columns that are new together, such as a video and its author, are hidden together.
    """

    seed: int
    ids: Array  # of the validation rows
    chances: Array  # that each of those replaces a training row's

    @classmethod
    def of(cls, encoded: UPath, dataset: Dataset, seed: int) -> "IdDropout | None":
        """None if the validation rows have no more unknown ids than a random split gives."""
        unknown = UnknownIds.of(encoded, dataset)
        samples = (SampledSplit.of(dataset.open(encoded, s), *_SAMPLE) for s in ("train", "valid"))
        train, valid = (own.read(0, own.rows).ids for own in samples)
        before, after = unknown.among(train).mean(0), unknown.among(valid).mean(0)
        noise = np.sqrt(after * (1 - after) * (1 / len(train) + 1 / len(valid)))
        excess = after - _WITHOUT_DRIFT * before
        has_excess = excess > np.maximum(_LEAST_EXCESS, _LEAST_DEVIATIONS * noise)
        if not has_excess.any():
            return None
        dropped = np.minimum(excess / np.maximum(1 - before, 1e-9), _MOST_DROPPED)
        chances = has_excess * dropped / np.maximum(after, 1e-9)
        return cls(seed, valid, (unknown.among(valid) * chances).astype(np.float32))

    def __call__(self, batch: Batch, *purpose: object) -> Batch:
        random = keyed.generator(self.seed, "id dropout", *purpose)
        own = batch.share.places(len(batch)) if batch.share else slice(None)
        donors = random.integers(len(self.ids), size=batch.whole_rows)[own]
        draws = random.random((batch.whole_rows, 1), np.float32)[own]
        hidden = np.flatnonzero(draws < self.chances.take(donors, 0))
        ids, (rows, columns) = batch.ids.copy(), np.divmod(hidden, self.ids.shape[1])
        ids.put(hidden, self.ids[donors[rows], columns])
        return replace(batch, inputs={**batch.inputs, "ids": ids})


class DroppingSplit:
    """Rows with as many hidden ids as the steps have, for what a model counts before those."""

    def __init__(self, split: Split, dropout: IdDropout) -> None:
        self._split, self._dropout, self.rows = split, dropout, split.rows

    def read(self, start: int, stop: int) -> Batch:
        return self._dropout(self._split.read(start, stop), "rows", start)
