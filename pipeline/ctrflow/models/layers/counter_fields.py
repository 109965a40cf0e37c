"""A vector for each counter, from all its measures together."""

import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.transform.kinds.counter import MEASURES
from ctrflow.transform.texts import Array

_WIDE, _FACTORS = 10.0, 200.0  # the precisions of the weights' priors
_DEVIATION = 0.5  # of each scaled measure
_LEAST_DEVIATION = 0.05  # so that one that hardly varies is not blown up


class CounterFields(nn.Module):
    """Counts and ages only grow, so the measures are held to the range of the training rows."""

    lows: Tensor
    highs: Tensor
    means: Tensor
    scales: Tensor

    def __init__(self, counters: int, width: int) -> None:
        super().__init__()
        self.columns = counters * len(MEASURES)
        self.weight = nn.Parameter(torch.zeros(counters, len(MEASURES), width))
        for name in ("lows", "highs", "means", "scales"):
            self.register_buffer(name, torch.zeros(self.columns))

    @torch.no_grad()
    def fit(self, sample: Array, seed: int) -> None:
        values, factors = torch.from_numpy(sample), self.weight[:, :, :-1]
        self.lows.copy_(values.amin(0))
        self.highs.copy_(values.amax(0))
        self.means.copy_(values.mean(0))
        self.scales.copy_(_DEVIATION / values.std(0, correction=0).clamp(min=_LEAST_DEVIATION))
        random = keyed.generator(seed, "counter fields")
        factors.copy_(torch.from_numpy(random.uniform(-0.01, 0.01, factors.shape)))

    def penalty(self) -> Tensor:
        squares = self.weight.square()
        return _FACTORS * squares[..., :-1].sum() + _WIDE * squares[..., -1].sum()

    def scaled(self, measures: Tensor) -> Tensor:
        return (measures.maximum(self.lows).minimum(self.highs) - self.means) * self.scales

    def forward(self, scaled: Tensor) -> Tensor:
        """From [rows, counters * measures] to [rows, counters, width]."""
        by_counter = torch.unflatten(scaled, 1, self.weight.shape[:2]).transpose(0, 1)
        return torch.bmm(by_counter, self.weight).transpose(0, 1)
