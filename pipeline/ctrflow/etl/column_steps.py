"""The ETL's steps that touch every row of a column, in NumPy. `column_kernels` has faster ones."""

import numpy as np

from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.texts import GOLDEN, Array, Texts
from ctrflow.transform.vocabulary import Vocabulary


class ColumnSteps:
    def hashes(self, texts: Texts) -> Array:
        return texts.hashes()

    def find(self, vocabulary: Vocabulary, texts: Texts, hashes: Array) -> Array:
        return vocabulary.find(texts, hashes)

    def spread(self, per_value: Array, indices: Array) -> Array:
        return np.take(per_value, indices)

    def occurrences(self, indices: Array, rows: Array, values: int) -> Array:
        """How often each of a dictionary's values is in the chosen rows."""
        return np.bincount(indices.take(rows), minlength=values)

    def chain(self, hashes: Array, bits: Array) -> None:
        """Take a further column into the rows' hashes."""
        hashes *= GOLDEN
        hashes ^= bits

    def scaled(self, dense: Dense, raw: Array) -> Array:
        return dense.apply(raw)


def column_steps(*, uses_kernels: bool) -> ColumnSteps:
    if not uses_kernels:
        return ColumnSteps()
    from ctrflow.etl.column_kernels import KernelSteps

    return KernelSteps()
