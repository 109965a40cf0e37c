"""Histograms of raw columns. Their bins need no fitting, so any two runs can be compared."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ctrflow.arrays import to_numpy, to_texts
from ctrflow.config import DataConfig
from ctrflow.etl.column_steps import ColumnSteps
from ctrflow.transform.texts import Array

BINS = 64


def histograms(
    data: DataConfig, raw: Mapping[str, pa.Array], rows: Array, steps: ColumnSteps
) -> dict[str, Array]:
    """Of some rows' values. Times are left out, since they differ every day."""
    result = {}
    left_out = {data.time and data.time.column, *data.vectors}
    for name in (name for name in data.inputs if name not in left_out):
        column = raw[name].take(rows)
        bins = _of_numbers(to_numpy(column)) if name in data.dense else _of_texts(column, steps)
        result[name] = np.bincount(bins, minlength=BINS)
    return result


def stability_index(now: list[int], then: list[int]) -> float:
    """The population stability index, less what two samples of one population would have."""
    counts = np.array([now, then], np.float64)
    counts = counts[:, counts.any(axis=0)]
    totals = counts.sum(axis=1)
    if not totals.all():
        return 0.0
    ours, theirs = (counts + 0.5) / (totals[:, None] + counts.shape[1] / 2)
    by_chance = (counts.shape[1] - 1) * (1 / totals).sum()
    return max(float(((ours - theirs) * np.log(ours / theirs)).sum() - 2 * by_chance), 0.0)


def _of_numbers(values: Array) -> Array:
    """By sign and power of two, wrapped around."""
    _, powers = np.frexp(values := values[~np.isnan(values)])
    return np.where(values == 0, 0, 1 + powers % 31 + 31 * (values < 0))


def _of_texts(column: pa.DictionaryArray, steps: ColumnSteps) -> Array:
    texts = to_texts(column.dictionary.take(column.indices))
    return (steps.hashes(texts)[texts.lengths > 0] >> np.uint64(58)).astype(np.int64)
