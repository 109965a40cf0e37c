"""Target statistics: the training rows' labels by key, and an MLP that is blended with a network.

A key is one id feature or several. All of this is torch operations, so it is exported to ONNX.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.models.layers import entries, side_by_side
from ctrflow.transform.texts import Array

# With these, a key's sum of up to 64 products is a whole number that float64 holds exactly.
ID_RANGE, MULTIPLIER_RANGE = 1 << 24, 1 << 22
_PRIME = (1 << 31) - 1
_PRIOR_CLICKS, _PRIOR_ROWS = (0.3, 2.0), (1.0, 5.0)
_LOG_UNIT = 4.0


def fingerprints(ids: Tensor, multipliers: Tensor) -> Tensor:
    """[rows, keys], of 62 bits. `multipliers` is [id features + 1, 2 * keys]; salts come last."""
    sums = ((ids.long() % ID_RANGE).double() @ multipliers[:-1] + multipliers[-1]).long() % _PRIME
    first, second = sums.chunk(2, 1)
    return first * _PRIME + second


def measures(counts: Tensor, prior: Tensor, *, is_binary: bool) -> Tensor:
    """From [..., (rows, sum of targets)] to [..., measures]. `prior` is a mean and a deviation."""
    return torch.stack(each_measure(counts, prior, is_binary=is_binary), -1)


def each_measure(counts: Tensor, prior: Tensor, *, is_binary: bool) -> list[Tensor]:
    rows, total = counts[..., 0], counts[..., 1]
    expected = rows * prior[0]
    if is_binary:  # the log of the odds' ratio to all rows', as for a counter
        rates = [
            ((total + a) / (expected + a) * (rows - expected + a) / (rows - total + a)).log()
            for a in _PRIOR_CLICKS
        ]
        sizes = [rows, total, rows - total]
    else:
        rates, sizes = [(total - expected) / (rows + a) / prior[1] for a in _PRIOR_ROWS], [rows]
    return [*rates, 1 / (1 + rows), *(own.log1p() / _LOG_UNIT for own in sizes)]


def count_table(keys: Array, counts: Array) -> dict[str, Array]:
    """A hash table's tensors, from distinct fingerprints. Its entry 0 stands for an absent key."""
    size = 2 * len(keys) + 1
    buckets = keys % size
    order, lengths = np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=size)
    padding = 1, int(lengths.max()) + 1
    return {
        "keys": np.pad(keys[order], padding, constant_values=-1),
        "counts": np.pad(counts[order].astype(np.float32), (padding, (0, 0))),
        "starts": (np.cumsum(lengths) - lengths + 1).astype(np.int32),
        "probes": np.arange(padding[1]),
    }


class TargetStatistics(nn.Module):
    """Its shapes follow from its tensors, which `training.target_statistics` fits."""

    multipliers: Tensor
    keys: Tensor  # these four are `count_table`'s
    counts: Tensor
    starts: Tensor
    probes: Tensor
    prior: Tensor  # the targets' mean and deviation; for a further task, then the label's
    flags: Tensor  # [2, n]: the id features and the ids that are inputs of 0 or 1
    ramps: Tensor  # [2, dense features, n]: where each starts, and its slope
    scaling: Tensor  # [4, inputs]: their lows, highs, means and factors
    hidden: Tensor  # the layers' weights, each with its bias as its last row
    output: Tensor
    line: Tensor
    share: Tensor  # of the model's output

    def __init__(self, tensors: Mapping[str, Array], *, is_binary: bool) -> None:
        super().__init__()
        self._is_binary = is_binary
        self.update(tensors)

    def update(self, tensors: Mapping[str, Array]) -> None:
        for name in sorted(tensors):  # so that an export is the same file each time
            self.register_buffer(name, torch.from_numpy(tensors[name]))

    def tensors(self) -> dict[str, Array]:
        return {name: values.detach().numpy() for name, values in self.named_buffers()}

    def forward(self, outputs: Tensor, dense: Tensor, ids: Tensor) -> Tensor:
        """The blend with the network's outputs."""
        own = self.outputs(self.inputs(dense, ids, self.look_up(ids)))
        return outputs + self.share * (own - outputs)

    def look_up(self, ids: Tensor) -> Tensor:
        """[rows, keys, n]: the rows, their targets' sum, and for a further task their labels'."""
        wanted = fingerprints(ids, self.multipliers)
        return self.find(wanted.flatten()).view(*wanted.shape, self.counts.shape[1])

    def find(self, wanted: Tensor) -> Tensor:
        """The counts of each fingerprint."""
        places = entries(self.starts, wanted % len(self.starts)) + self.probes.unsqueeze(1)
        return self.counts.index_select(0, (places * (entries(self.keys, places) == wanted)).sum(0))

    def inputs(self, dense: Tensor, ids: Tensor, counts: Tensor) -> Tensor:
        parts = [measures(counts, self.prior, is_binary=self._is_binary).flatten(1)]
        if len(self.prior) > 2:
            parts.append(measures(counts[..., ::2], self.prior[2:], is_binary=False)[..., 1])
        return side_by_side(*parts, *plain_inputs(dense, ids, self.flags, self.ramps))

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.from_scaled(self.scaled(inputs))

    def scaled(self, inputs: Tensor) -> Tensor:
        lows, highs, means, factors = self.scaling
        scaled: Tensor = (inputs.maximum(lows).minimum(highs) - means) * factors
        return scaled

    def from_scaled(self, scaled: Tensor) -> Tensor:
        hidden = torch.addmm(self.hidden[-1], scaled, self.hidden[:-1]).relu()
        line = torch.addmm(self.output[-1], scaled, self.line)
        return torch.addmm(line, hidden, self.output[:-1])[:, 0]


def plain_inputs(dense: Tensor, ids: Tensor, flags: Tensor, ramps: Tensor) -> list[Tensor]:
    """What the MLP gets beside the statistics: the frequent ids, and the dense values."""
    flagged = ids.long().gather(1, flags[0].expand(ids.shape[0], -1))
    parts = [(flagged == flags[1]).float()] if flags.shape[1] else []
    parts += [dense] if ramps.shape[1] else []
    if ramps.numel():
        columns = torch.arange(ramps[0].numel(), device=dense.device) // ramps.shape[2]
        repeated = dense.gather(1, columns.expand(dense.shape[0], -1))
        parts.append(((repeated - ramps[0].flatten()) * ramps[1].flatten()).clamp(0, 1))
    return parts
