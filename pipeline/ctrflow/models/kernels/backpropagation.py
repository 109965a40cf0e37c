"""A plain DLRM's forward and backward passes as one kernel. `DLRM` under autograd must equal it.

It needs no GIL, so each core takes a block of rows through all layers without waiting for another.
"""

import numpy as np

from ctrflow.jit import kernel
from ctrflow.models.kernels import dots, mlp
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
        mlp.activate(hidden, bias, _ZERO if at < len(shapes) - 1 else np.float32(-np.inf))

    loss, gradient = mlp.loss(hidden, targets, shares, is_binary)
    for at in range(len(shapes) - 1, -1, -1):
        by_weight, by_bias = _layer(by_parameters, shapes, at)
        mlp.deactivate(gradient, hidden, at < len(shapes) - 1, by_bias)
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
