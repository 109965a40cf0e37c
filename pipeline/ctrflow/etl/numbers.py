"""Fitting the dense columns: their mean and deviation, and their quantile bins."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ctrflow.config import EtlConfig
from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.kinds.id import Bins
from ctrflow.transform.texts import Array

_DIGITS = 10  # fewer than summation order can change, so equal data gives an equal transform


@dataclass(frozen=True)
class Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # the sum of squared distances from the mean

    @classmethod
    def of(cls, values: Array, counts: Array) -> "Moments":
        if not len(values):
            return cls()
        mean = float(np.average(values, weights=counts))
        return cls(int(counts.sum()), mean, float((np.square(values - mean) * counts).sum()))

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap * gap * self.count * share
        return Moments(count, self.mean + gap * share, squares)


def unfitted_dense(etl: EtlConfig, name: str) -> Dense:
    options = etl.dense_options(name)
    return Dense(name, options.fill, options.min, options.max, options.log)


def fit_dense(etl: EtlConfig, name: str, moments: Moments) -> Dense:
    dense = unfitted_dense(etl, name)
    if not etl.dense_options(name).standardize:
        return dense
    deviation = math.sqrt(moments.squares / max(moments.count - 1, 1))
    return standardized(dense, moments.mean, deviation)


def standardized(dense: Dense, mean: float, deviation: float) -> Dense:
    if not deviation > 1e-12 * abs(mean):  # a constant, up to rounding
        deviation = 1.0
    return replace(dense, mean=_rounded(mean), deviation=_rounded(deviation))


def fit_bins(etl: EtlConfig, name: str, sample: Array) -> Bins:
    """Edges that coincide are merged, so a column may get fewer bins than were asked for."""
    sample, count = sample[np.isfinite(sample)], etl.dense_options(name).bins or 1
    if not len(sample):
        return Bins(name, [])
    edges = np.unique(np.quantile(sample, np.arange(1, count) / count, method="inverted_cdf"))
    below_top = sample[sample < sample.max()]
    if len(below_top) and edges[-1] == sample.max():  # a frequent largest value gets its own bin
        edges = np.append(edges, below_top.max())
    return Bins(name, np.unique(edges[edges < sample.max()]).tolist())


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")
