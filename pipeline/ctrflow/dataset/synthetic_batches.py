"""Synthetic batches: encoded rows that are drawn as they are read, and never stored."""

import numpy as np

from ctrflow import keyed
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import Schema

_WORLD = 0
_TELLING_COLUMNS = 2  # of each kind


class SyntheticSplit:
    """Ids and numbers are uniform. The first columns of each kind decide the chance of a click."""

    def __init__(self, rows: int, seed: int, split: str, schema: Schema) -> None:
        self.rows, self._seed, self._split = rows, seed, split
        self._schema, self._dense = schema, len(schema.dense)
        self._table_rows = np.array(list(schema.tables.values()), np.int64)

    def read(self, start: int, stop: int) -> Batch:
        columns = 1 + self._dense + len(self._table_rows)
        places = np.arange(start * columns, stop * columns)
        draws = keyed.uniform(places, self._seed, "batches", self._split).reshape(-1, columns)
        chance, numbers, shares = np.split(draws, [1, 1 + self._dense], axis=1)
        dense, ids = (numbers - 0.5) * 12**0.5, (shares * self._table_rows).astype(np.int32)
        logits = dense[:, :_TELLING_COLUMNS].sum(1) - 1
        for at, column in enumerate(ids.T[:_TELLING_COLUMNS]):
            logits += (keyed.uniform(column, _WORLD, "effect", at) - 0.5) * 12**0.5
        return Batch(
            self._schema.places,
            {"dense": dense.astype(np.float32), "ids": ids},
            {self._schema.label: (chance[:, 0] < 1 / (1 + np.exp(-logits))).astype(np.float32)},
            row_ids=None if self._split == "train" else np.arange(start, stop),
        )
