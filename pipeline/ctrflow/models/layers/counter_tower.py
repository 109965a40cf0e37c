"""A small MLP that predicts from the counters, and knows no rare id.

An id's vector is fitted on all training rows, so beside it a counter looks useless: the vector
already knows what the counter will only learn later. On new rows it is the other way round.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags
from ctrflow.transform.kinds.counter import counter_name

_PRECISION = 200.0
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_LEAST_ROWS_PER_ID, _FEW_IDS = 200, 24


class CounterTower(nn.Module):
    HIDDEN = 128

    is_used: Tensor
    share: Tensor  # of the model's output

    def __init__(self, dense: int, widths: list[int]) -> None:
        super().__init__()
        self.hidden = nn.Linear(dense + sum(widths), self.HIDDEN)
        self.line, self.output = nn.Linear(dense, 1, bias=False), nn.Linear(self.HIDDEN, 1)
        self.register_buffer("is_used", torch.zeros(sum(widths)))
        self.register_buffer("share", torch.tensor(0.5))

    @torch.no_grad()
    def fit(
        self, sample: Batch, widths: dict[str, int], counters: tuple[str, ...], bias: float
    ) -> None:
        """It takes the columns whose ids are frequent, unless a counter stands for them."""

        def is_used(name: str) -> bool:
            if isinstance(ids := sample[name], Bags):
                ids = ids.ids
            distinct = len(np.unique(ids))
            is_counted = counter_name([name]) in counters and distinct > _FEW_IDS
            return len(sample) >= _LEAST_ROWS_PER_ID * distinct and not is_counted

        flags = np.repeat([is_used(name) for name in widths], list(widths.values()))
        self.is_used.copy_(torch.from_numpy(flags))
        self.line.weight.zero_()
        self.output.bias.fill_(bias)

    def choose_share(self, validation_loss: Callable[[], float]) -> None:
        def loss_at(share: float) -> float:
            self.share.fill_(share)
            return validation_loss()

        self.share.fill_(min(_SHARES, key=loss_at))

    def penalty(self) -> Tensor:
        return _PRECISION * (self.hidden.weight.square().sum() + self.output.weight.square().sum())

    def forward(self, dense: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The label's output, and the hidden layer."""
        inputs = torch.cat([dense, vectors * self.is_used], 1) if len(self.is_used) else dense
        hidden = self.hidden(inputs).relu()
        return self.output(hidden) + self.line(dense), hidden
