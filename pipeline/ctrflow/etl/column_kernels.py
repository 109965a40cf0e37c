"""`ColumnSteps` in one pass each. NumPy first widens a dictionary's short indices to 64 bits."""

from functools import lru_cache

import numpy as np

from ctrflow.etl import lookup_kernels
from ctrflow.etl.column_steps import ColumnSteps
from ctrflow.jit import kernel
from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.texts import GOLDEN, Array, Texts
from ctrflow.transform.vocabulary import Vocabulary

_SMALL = 1 << 12  # most numbers in logs are counts below this, or missing


class KernelSteps(ColumnSteps):
    def hashes(self, texts: Texts) -> Array:
        return lookup_kernels.hashes(texts)

    def find(self, vocabulary: Vocabulary, texts: Texts, hashes: Array) -> Array:
        return lookup_kernels.find(vocabulary, texts, hashes)

    def spread(self, per_value: Array, indices: Array) -> Array:
        _spread(per_value, indices, result := np.empty(len(indices), per_value.dtype))
        return result

    def occurrences(self, indices: Array, rows: Array, values: int) -> Array:
        _count(indices, rows, counts := np.zeros(values, np.int64))
        return counts

    def chain(self, hashes: Array, bits: Array) -> None:
        _chain(hashes, bits)

    def scaled(self, dense: Dense, raw: Array) -> Array:
        if raw.dtype != np.float32:
            return dense.apply(raw)
        result, others = np.empty(len(raw), np.float32), np.empty(len(raw), np.int64)
        others = others[: _look_up_small(raw, raw.view(np.uint32), _table(dense), result, others)]
        result[others] = dense.apply(raw[others])
        return result


@lru_cache(maxsize=256)
def _table(dense: Dense) -> Array:
    return dense.apply(np.append(np.arange(_SMALL), np.nan).astype(np.float32))


@kernel()
def _spread(per_value: Array, indices: Array, result: Array) -> None:
    for at in range(len(indices)):
        result[at] = per_value[np.uint64(indices[at])]


@kernel()
def _count(indices: Array, rows: Array, counts: Array) -> None:
    for at in range(len(rows)):
        counts[np.uint64(indices[np.uint64(rows[at])])] += 1


@kernel()
def _chain(hashes: Array, bits: Array) -> None:
    for at in range(len(hashes)):
        hashes[at] = hashes[at] * GOLDEN ^ np.uint64(bits[at])


@kernel()
def _look_up_small(raw: Array, bits: Array, table: Array, result: Array, others: Array) -> int:
    """Lists the rows that the table lacks in `others`, and returns their number."""
    places = np.empty(len(raw), np.uint32)
    for at in range(len(raw)):  # apart from the lookups, so that it runs on vectors
        value = raw[at]
        whole = np.int32(value if (value > 0) & (value < _SMALL) else np.float32(0))
        is_small = (np.float32(whole) == value) & (bits[at] >> 31 == 0)  # which -0 is not
        places[at] = whole if is_small else _SMALL + (value == value)
    count = np.uint64(0)
    for at in range(len(raw)):
        result[at], others[count] = table[np.uint64(min(places[at], _SMALL))], at
        count += np.uint64(places[at] > _SMALL)
    return np.int64(count)  # type: ignore[return-value]
