"""Counting a column's distinct values in little memory, from the smallest of their hashes.

The count is exact below `SIZE` values, and from there on has a standard error of about 3%.
"""

from collections.abc import Iterable

import numpy as np

from ctrflow.transform.texts import Array

SIZE = 1024


def sketch(hashes: Array) -> Array:
    smallest: Array = np.unique(hashes)[:SIZE].copy()
    return smallest


def count_distinct(sketches: Iterable[Array]) -> int:
    smallest = sketch(np.concatenate(list(sketches)))
    if len(smallest) < SIZE:
        return len(smallest)
    return round((SIZE - 1) * 2.0**64 / float(smallest[-1]))
