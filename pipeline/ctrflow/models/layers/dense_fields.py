"""A vector for each dense column, as a categorical column has."""

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.transform.texts import Array

_RAMPS, _BINS = 16, 256  # the search needs a power of two of bins
RAMP_HEIGHT = 0.5
_NEVER = float(np.finfo(np.float32).max)


class DenseFields(nn.Module):
    """A line and coarse ramps give each vector smoothly. Fine bins add to its last column.

    The quantiles are buffers, so they are saved and exported with the weights.
    """

    starts: Tensor
    slopes: Tensor
    means: Tensor
    edges: Tensor
    shares: Tensor

    def __init__(self, columns: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(columns, _RAMPS + 1, width))
        self.bins = nn.Parameter(torch.zeros(columns, _BINS))
        for name in ("starts", "slopes", "means"):
            self.register_buffer(name, torch.zeros(columns, _RAMPS))
        self.register_buffer("edges", torch.full((columns, _BINS), _NEVER))
        self.register_buffer("shares", torch.zeros(columns, _BINS))  # of the rows, in each bin

    @torch.no_grad()
    def fit(self, sample: Array, seed: int) -> None:
        """Place the ramps and bins on some training rows, and draw the lines."""
        lines, random = self.weight[:, -1, :-1], keyed.generator(seed, "dense fields")
        lines.copy_(torch.from_numpy(random.uniform(-0.02, 0.02, lines.shape)))
        for at, values in enumerate(sample.T):
            coarse, fine = _knots(values, _RAMPS + 1), _knots(values, _BINS)
            self.starts[at, : len(coarse) - 1] = torch.from_numpy(coarse[:-1])
            self.slopes[at, : len(coarse) - 1] = torch.from_numpy(1 / np.diff(coarse).clip(1e-30))
            self.edges[at, : len(fine) - 1] = torch.from_numpy((fine[:-1] + fine[1:]) / 2)
            counts = np.bincount(np.searchsorted(self.edges[at].numpy(), values), minlength=_BINS)
            self.shares[at] = torch.from_numpy(counts / len(values))
            ramps = (values[:, None] - self.starts[at].numpy()) * self.slopes[at].numpy()
            self.means[at] = torch.from_numpy(ramps.clip(0, 1).mean(0, np.float64))

    def forward(self, dense: Tensor, columns: list[int] | None = None) -> Tensor:
        """From [rows, columns] to [rows, columns, width], for all or for some of the columns."""
        own = dense.T, self.starts, self.slopes, self.means, self.weight, self.edges, self.bins
        values, starts, slopes, means, weight, edges, bins = (
            own if columns is None else (part[columns] for part in own)
        )
        steps = bins.gather(1, _bin_numbers(values, edges)).T
        values = values.unsqueeze(2)
        ramps = ((values - starts.unsqueeze(1)) * slopes.unsqueeze(1)).clamp(0, 1)
        inputs = torch.cat([(ramps - means.unsqueeze(1)) * RAMP_HEIGHT, values], dim=2)
        smooth = torch.bmm(inputs, weight).transpose(0, 1)
        return smooth + nn.functional.pad(steps.unsqueeze(2), (smooth.shape[2] - 1, 0))


def _bin_numbers(values: Tensor, edges: Tensor) -> Tensor:
    """[columns, rows]. ONNX has no `searchsorted`, so an export gets a binary search."""
    if not torch.compiler.is_exporting():
        return torch.searchsorted(edges, values.contiguous()).clamp(max=_BINS - 1)
    numbers = torch.zeros_like(values, dtype=torch.int64)
    for power in reversed(range(_BINS.bit_length() - 1)):
        middles = edges[:, (1 << power) - 1 :].gather(1, numbers)
        numbers = numbers + (values > middles).long() * (1 << power)
    return numbers


def _knots(values: Array, most: int) -> Array:
    """Quantiles, in which a frequent value counts little. It would leave the others no knot."""
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    if len(distinct) <= most:
        return distinct
    totals = np.cumsum(np.minimum(counts, len(values) / most / 4))
    return np.unique(distinct[np.searchsorted(totals, np.linspace(0, totals[-1], most))])
