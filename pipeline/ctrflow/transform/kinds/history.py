"""A key's last items before a row's period, oldest first. A model gets them as a bag."""

import numpy as np

from ..bags import Bags
from ..features import RawColumns
from ..past import ABSENT
from ..texts import Array
from .bag import BagFeature

# `period` is the first that holds the entry. They are ordered by key, time and item.
ENTRY = np.dtype([("key", "<u8"), ("period", "<i8"), ("time", "<f8"), ("item", "<u8")])


class HistoryFeature(BagFeature):
    def encode(self, raw: RawColumns) -> Bags:
        return raw.history(self)


def windows(items: Array, starts: Array, stops: Array) -> Bags:
    """Those ranges of item hashes. An empty one gets the missing value."""
    is_empty = stops <= starts
    shape = Bags.of(items, np.where(is_empty, 1, stops - starts))
    if not len(items):
        return Bags(np.full(len(starts), ABSENT), shape.offsets)
    firsts = np.where(is_empty, 0, starts) - shape.offsets[:-1]
    listed = items[np.repeat(firsts, shape.lengths) + np.arange(shape.offsets[-1])]
    listed[shape.offsets[:-1][is_empty]] = ABSENT
    return Bags(listed, shape.offsets)
