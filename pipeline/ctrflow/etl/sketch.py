"""Counting a column's distinct values in little memory, from the smallest of their hashes.

The count is exact below `SIZE` values, and from there on has a standard error of about 3%.
"""

import numpy as np

from ctrflow.transform.texts import Array

SIZE = 1024


def sketch(hashes: Array) -> Array:
    ordered = np.sort(hashes)  # several times as fast as `np.unique`, which hashes them first
    smallest: Array = np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))[:SIZE].copy()
    return smallest


def count_distinct(smallest: Array) -> int:
    if len(smallest) < SIZE:
        return len(smallest)
    return round((SIZE - 1) * 2.0**64 / float(smallest[-1]))
