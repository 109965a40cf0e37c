"""The linear model that rates keys: what would one more Newton step gain with a key's inputs?"""

from concurrent.futures import Executor
from dataclasses import dataclass

import torch
from torch import Tensor

from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.training.target_statistics.rows import Rows

_NEWTON_STEPS, _SHARES = 2, (1, 0.25, 0)  # of a step, the best of which is taken
_ROWS_PER_PRODUCT = 8192


@dataclass(frozen=True)
class Trial:
    gain: float  # in log-likelihood
    change: Tensor  # of the validation rows' outputs
    first_weight: float  # of the new inputs, in its standard errors


class LinearModel:
    """Fitted on the first of the rows, by Newton's method with a unit prior."""

    def __init__(
        self, task: TaskSpec, train: Rows, inputs: Tensor, weights: Tensor, pool: Executor
    ) -> None:
        self._task, self._train, self._inputs, self._pool = task, train, inputs, pool
        own = inputs[:, : len(train)]
        outputs = weights @ own
        for _ in range(_NEWTON_STEPS):
            first, self._curvatures = train.derivatives(task, outputs)
            self._inverse = _inverse(_gram(own, self._curvatures, pool))
            step = self._inverse @ (own @ first + weights)
            tried = {
                share: outputs - share * change for change in [step @ own] for share in _SHARES
            }
            losses = {k: float(train.loss(task, v).nan_to_num(torch.inf)) for k, v in tried.items()}
            share = min(losses, key=losses.__getitem__)
            weights, outputs = weights - share * step, tried[share]
        self._weights, self.outputs = weights, weights @ inputs
        first, self._second = train.derivatives(task, outputs)
        # Without what further steps on the present inputs would gain.
        self._first = first - (self._inverse @ (own @ first + weights)) @ own * self._curvatures
        self._dispersion = train.dispersion(task, outputs)

    def trials(self, candidates: Tensor) -> list[Trial]:
        """What one step with each of [candidates, inputs, rows] too would give.

        Several share one pass over the present inputs, which are too large for a cache.
        """
        own, later = candidates.tensor_split([len(self._train)], 2)
        present, held_out = self._inputs.tensor_split([len(self._train)], 1)
        shared, slopes = (own * self._curvatures) @ present.T, (own @ self._first).unsqueeze(1)
        explained = shared @ self._inverse
        inverse = _inverse((own * self._second) @ own.mT - explained @ shared.mT)
        steps = slopes @ inverse
        gains = (slopes * steps).sum((1, 2)) / 2 / self._dispersion
        changes = (steps @ explained)[:, 0] @ held_out - (steps @ later)[:, 0]
        weights = -steps[:, 0, 0] / (inverse[:, 0, 0].abs() * self._dispersion).sqrt()
        return list(map(Trial, gains.tolist(), changes, weights.tolist()))

    def with_inputs(self, inputs: Tensor) -> "LinearModel":
        weights = torch.cat([self._weights, torch.zeros(len(inputs))])
        inputs = torch.cat([self._inputs, inputs])
        return LinearModel(self._task, self._train, inputs, weights, self._pool)


def _gram(inputs: Tensor, weights: Tensor, pool: Executor) -> Tensor:
    def of_some(start: int) -> Tensor:
        rows = slice(start, start + _ROWS_PER_PRODUCT)
        scaled = (inputs[:, rows] * weights[rows].clamp(min=0).sqrt()).numpy()
        return torch.from_numpy(scaled @ scaled.T)  # NumPy computes one triangle, and torch both

    return torch.stack([*pool.map(of_some, range(0, len(weights), _ROWS_PER_PRODUCT))]).sum(0)


def _inverse(curvature: Tensor) -> Tensor:
    """The share of the diagonal outweighs float32's rounding, where inputs are collinear."""
    ridge = torch.diag_embed(1 + 1e-4 * curvature.diagonal(0, -2, -1).abs())
    inverse: Tensor = torch.linalg.inv((curvature + ridge).double()).float()
    return inverse
