"""Target statistics for an export with narrow tables: 9 bytes an entry, and not 24.

Counts are float16, which is exact up to 2,048. A cuckoo table holds 31 bits of each fingerprint.
"""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from ctrflow.models.layers import entries
from ctrflow.models.target_statistics import TargetStatistics
from ctrflow.transform.texts import Array

_SLOTS, _LOAD = 4, 0.9  # of a bucket, of which each key has two; and the share of slots in use
_CHECK_RANGE = (1 << 31) - 1
_LARGEST_COUNT = 1 << 15
_KEYS_AT_ONCE, _MOST_ROUNDS = 1 << 16, 500


class NarrowStatistics(TargetStatistics):
    moduli: Tensor  # [2, 1]: the buckets of each half of the table
    units: Tensor  # of the counts

    def __init__(self, tensors: Mapping[str, Array], *, is_binary: bool) -> None:
        is_used = tensors["keys"] >= 0
        keys, counts = tensors["keys"][is_used], tensors["counts"][is_used]
        buckets = int(len(keys) / _LOAD / _SLOTS / 2) + 1
        while (owners := _place(keys, moduli := np.array([[buckets], [buckets + 1]]))) is None:
            buckets += buckets // 10 + 1
        largest = np.abs(counts).max(0, initial=1)
        units = np.exp2(np.ceil(np.log2(largest / _LARGEST_COUNT))).astype(np.float32)
        narrow = {
            "keys": np.append(keys % _CHECK_RANGE, -1)[owners].astype(np.int32),
            "counts": np.pad(counts / units, ((0, 1), (0, 0)))[owners].astype(np.float16),
            "starts": np.array([0, 1]).repeat(_SLOTS),
            "probes": _probes(buckets),
            "moduli": moduli,
            "units": units,
        }
        super().__init__({**tensors, **narrow}, is_binary=is_binary)

    def find(self, wanted: Tensor) -> Tensor:
        places = (wanted % self.moduli * _SLOTS).index_select(0, self.starts) + self.probes
        is_match = entries(self.keys, places) == (wanted % _CHECK_RANGE).int()
        return self.counts.index_select(0, (places * is_match).amax(0)).float() * self.units


def _probes(buckets: int) -> Array:
    """[2 * slots, 1]: the slots of each half's first bucket. Slot 0 stands for an absent key."""
    return np.reshape(np.array([[1], [1 + buckets * _SLOTS]]) + np.arange(_SLOTS), (-1, 1))


def _place(keys: Array, moduli: Array) -> Array | None:
    """The key in each slot, or -1. A key that finds no free slot evicts another."""
    owners, random = np.full(1 + moduli.sum() * _SLOTS, -1), np.random.default_rng(0)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        waiting = np.arange(start, min(start + _KEYS_AT_ONCE, len(keys)))
        for _ in range(_MOST_ROUNDS):
            slots = (keys[waiting] % moduli * _SLOTS).repeat(_SLOTS, 0) + _probes(moduli[0, 0])
            choices = ((owners[slots] < 0) + random.random(slots.shape)).argmax(0)
            chosen, winners = np.unique(slots[choices, np.arange(len(waiting))], return_index=True)
            owners[chosen], waiting[winners] = waiting[winners], owners[chosen]
            if not len(waiting := waiting[waiting >= 0]):
                break
        else:
            return None
    return owners
