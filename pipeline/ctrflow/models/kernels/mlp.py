"""An MLP's passes over a block of rows. A ReLU follows each layer but the last."""

from collections.abc import Sequence

import numpy as np

from ctrflow.jit import kernel
from ctrflow.transform.texts import Array

Layer = tuple[Array, Array]  # a weight of [outputs, inputs], and a bias
_ZERO, _LEAST = np.float32(0), np.float32(-np.inf)


def forward(layers: Sequence[Layer], inputs: Array) -> list[Array]:
    """The inputs, and then each layer's outputs."""
    values = [inputs]
    for at, (weight, bias) in enumerate(layers, 1):
        values.append(np.dot(values[-1], weight.T))
        activate(values[-1], bias, _ZERO if at < len(layers) else _LEAST)
    return values


def backward(
    layers: Sequence[Layer], values: list[Array], gradient: Array, by_layers: Sequence[Layer]
) -> Array:
    """From the gradient by the last outputs to that by the inputs. It fills `by_layers`."""
    for at, (by_weight, by_bias) in reversed(list(enumerate(by_layers))):
        deactivate(gradient, values[at + 1], at < len(layers) - 1, by_bias)
        np.dot(gradient.T, values[at], by_weight)
        gradient = np.dot(gradient, layers[at][0])
    return gradient


@kernel()
def activate(hidden: Array, bias: Array, least: np.float32) -> None:
    for row in range(len(hidden)):
        for i in range(len(bias)):
            value = hidden[row, i] + bias[i]
            hidden[row, i] = least if value < least else value  # unlike max, it keeps a NaN


@kernel()
def deactivate(gradient: Array, hidden: Array, has_relu: bool, by_bias: Array) -> None:
    by_bias[:] = 0
    for row in range(len(hidden)):
        for i in range(len(by_bias)):
            value = _ZERO if has_relu & (hidden[row, i] <= _ZERO) else gradient[row, i]
            gradient[row, i] = value
            by_bias[i] += value


@kernel()
def loss(outputs: Array, targets: Array, shares: Array, is_binary: bool) -> tuple[float, Array]:
    """The sum of each row's share of its loss, and its gradient by the outputs."""
    total, gradient = 0.0, np.empty_like(outputs)
    for row in range(len(outputs)):
        output, target = outputs[row, 0], targets[row]
        if is_binary:
            odds = np.exp(-abs(output))
            own = max(output, _ZERO) - output * target + np.log1p(odds)
            slope = (1 if output >= 0 else odds) / (1 + odds) - target
        else:
            own, slope = (output - target) * (output - target), 2 * (output - target)
        total += shares[row] * own
        gradient[row, 0] = shares[row] * slope
    return total, gradient
