"""A linear model's weights under an L2 penalty, by Newton's method with conjugate gradients."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ctrflow.evaluation.baseline.design import Inputs
from ctrflow.transform.texts import Array

_MOST_STEPS, _MOST_INNER_STEPS, _MOST_HALVINGS = 6, 12, 8
_LEAST_GAIN = 2e-3  # of a step, as a share of the objective. The next would gain far less.
_MOST_WHITENED, _ROWS_TO_WHITEN = 512, 8192


def sigmoid(outputs: Array) -> Array:
    scores: Array = 0.5 + 0.5 * np.tanh(outputs / 2)
    return scores


@dataclass(frozen=True)
class Problem:
    inputs: Inputs
    targets: Array
    row_weights: Array
    is_logistic: bool

    def loss(self, outputs: Array) -> float:
        """Summed over the rows."""
        if self.is_logistic:
            softplus = np.maximum(outputs, 0) + np.log1p(np.exp(-np.abs(outputs)))
            losses = softplus - outputs * self.targets
        else:
            losses = np.square(outputs - self.targets) / 2
        return float((self.row_weights * losses).sum(dtype=np.float64))

    def solve(self, penalty: float, weights: Array) -> Array:
        """From these weights on. The first is the intercept, which is all but free."""
        penalties = np.full(len(weights), penalty)
        penalties[0] = 1e-3
        outputs = self.inputs.times(weights)
        objective = self.loss(outputs) + penalties @ weights**2 / 2
        for _ in range(_MOST_STEPS):
            step = self._step(weights, outputs, penalties)
            change, before = self.inputs.times(step), objective
            for share in (0.5**halvings for halvings in range(_MOST_HALVINGS)):
                tried, moved = weights - share * step, outputs - share * change
                if (reached := self.loss(moved) + penalties @ tried**2 / 2) < before:
                    weights, outputs, objective = tried, moved, reached
                    break
            if before - objective <= _LEAST_GAIN * objective:
                break
        return weights

    def _step(self, weights: Array, outputs: Array, penalties: Array) -> Array:
        inputs, scores = self.inputs, sigmoid(outputs) if self.is_logistic else outputs
        slopes = inputs.transposed_times(self.row_weights * (scores - self.targets))
        curvatures = self.row_weights * (scores * (1 - scores) if self.is_logistic else 1)
        hessian = LinearOperator(
            (len(weights), len(weights)),
            lambda own: inputs.transposed_times(curvatures * inputs.times(own)) + penalties * own,
            dtype=np.float64,
        )
        step, _ = cg(
            hessian,
            slopes + penalties * weights,
            rtol=0.05,
            maxiter=_MOST_INNER_STEPS,
            M=self._preconditioner(curvatures, penalties),
        )
        return np.asarray(step)

    def _preconditioner(self, curvatures: Array, penalties: Array) -> LinearOperator:
        """The Hessian's diagonal, and its whole block for numbers, which are often collinear."""
        numbers, total = self.inputs.numbers, float(curvatures.sum())
        width = min(numbers.shape[1], _MOST_WHITENED)
        diagonal = np.concatenate([np.full(numbers.shape[1], total), curvatures @ self.inputs.ids])
        diagonal += penalties
        some = slice(None, None, -(-len(numbers) // _ROWS_TO_WHITEN))
        scaled = numbers[some, :width] * np.sqrt(curvatures[some] * some.step)[:, None]
        inverse = np.linalg.inv(scaled.T @ scaled + np.diag(penalties[:width] + 1e-3 * total))
        return LinearOperator(
            (len(penalties), len(penalties)),
            lambda own: np.concatenate([inverse @ own[:width], own[width:] / diagonal[width:]]),
            dtype=np.float64,
        )
