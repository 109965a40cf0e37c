"""A plain DLRM's forward and backward passes as one kernel. `DLRM` under autograd must equal it.

It needs no GIL, so each core takes a block of rows through all layers without waiting for another.
"""

import numpy as np

from ctrflow.jit import kernel
from ctrflow.models.kernels import dots
from ctrflow.transform.texts import Array

_ZERO = np.float32(0)


@kernel()
def backpropagate(
    parameters: Array,
    shapes: Array,
    first_top: int,
    is_binary: bool,
    dense: Array,
    vectors: Array,
    targets: Array,
    shares: Array,
    by_vectors: Array,
    by_parameters: Array,
) -> float:
    """Fills the last two with the gradients of the loss, in which each row has its share.

    `parameters` has each layer's weight and then its bias, and `shapes` each weight's shape.
    """
    inputs, hidden, bottom = [], dense, dense
    for at in range(len(shapes)):
        if at == first_top:
            bottom, hidden = hidden, np.empty((len(dense), shapes[at, 1]), np.float32)
            dots.forward(bottom, vectors, hidden)
        inputs.append(hidden)
        weight, bias = _layer(parameters, shapes, at)
        hidden = np.dot(hidden, weight.T)
        _activate(hidden, bias, _ZERO if at < len(shapes) - 1 else np.float32(-np.inf))

    loss, gradient = _loss(hidden, targets, shares, is_binary)
    for at in range(len(shapes) - 1, -1, -1):
        by_weight, by_bias = _layer(by_parameters, shapes, at)
        _deactivate(gradient, hidden, at < len(shapes) - 1, by_bias)
        hidden = inputs.pop()
        np.dot(gradient.T, hidden, by_weight)
        if at > 0 or at == first_top:
            gradient = np.dot(gradient, _layer(parameters, shapes, at)[0])
        if at == first_top:
            by_bottom = np.empty_like(bottom)
            dots.backward(bottom, vectors, gradient, by_bottom, by_vectors)
            hidden, gradient = bottom, by_bottom
    return loss


@kernel()
def _layer(numbers: Array, shapes: Array, at: int) -> tuple[Array, Array]:
    start = 0
    for earlier in range(at):
        start += shapes[earlier, 0] * (shapes[earlier, 1] + 1)
    stop = start + shapes[at, 0] * shapes[at, 1]
    return numbers[start:stop].reshape(shapes[at, 0], -1), numbers[stop : stop + shapes[at, 0]]


@kernel()
def _activate(hidden: Array, bias: Array, least: np.float32) -> None:
    for row in range(len(hidden)):
        for i in range(len(bias)):
            value = hidden[row, i] + bias[i]
            hidden[row, i] = least if value < least else value  # unlike max, it keeps a NaN


@kernel()
def _deactivate(gradient: Array, hidden: Array, has_relu: bool, by_bias: Array) -> None:
    by_bias[:] = 0
    for row in range(len(hidden)):
        for i in range(len(by_bias)):
            value = _ZERO if has_relu & (hidden[row, i] <= _ZERO) else gradient[row, i]
            gradient[row, i] = value
            by_bias[i] += value


@kernel()
def _loss(outputs: Array, targets: Array, shares: Array, is_binary: bool) -> tuple[float, Array]:
    total, gradient = 0.0, np.empty_like(outputs)
    for row in range(len(outputs)):
        output, target = outputs[row, 0], targets[row]
        if is_binary:
            odds = np.exp(-abs(output))
            loss = max(output, _ZERO) - output * target + np.log1p(odds)
            slope = (1 if output >= 0 else odds) / (1 + odds) - target
        else:
            loss, slope = (output - target) * (output - target), 2 * (output - target)
        total += shares[row] * loss
        gradient[row, 0] = shares[row] * slope
    return total, gradient
