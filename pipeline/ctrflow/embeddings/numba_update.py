"""The sparse update as one CPU kernel, with no sort and no temporary the size of a table."""

import numpy as np
from numba import njit
from torch import Tensor

from ctrflow.config.model import Optimizer
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.transform.texts import Array

_SGD, _ADAGRAD, _ROWWISE_ADAGRAD, _ADAM = range(4)
_RULES = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise_adagrad": _ROWWISE_ADAGRAD, "adam": _ADAM}


def update_rows(
    weight: Tensor,
    state: Tensor,
    ids: Tensor,
    gradients: Tensor,
    optimizer: Optimizer,
    rate: float,
    step: int,
) -> None:
    """Sum each distinct id's gradients, overwriting them, then update its row once."""
    arrays = (weight.numpy(), state.numpy(), ids.numpy(), gradients.contiguous().numpy())
    _update(*arrays, _RULES[optimizer], np.float32(rate), step)


@njit(cache=True, nogil=True)
def distinct(ids: Array) -> tuple[Array, Array]:
    """The distinct ids in the order that they appear, and each id's place among them."""
    size = 1
    while size < 2 * len(ids):
        size *= 2
    slots, found, places = np.full(size, -1, np.int32), np.empty_like(ids), np.empty_like(ids)
    count = 0
    for at in range(len(ids)):
        slot = (ids[at] * 0x2545F4914F6CDD1D >> 32) & (size - 1)
        while slots[slot] >= 0 and found[slots[slot]] != ids[at]:
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot], found[count] = count, ids[at]
            count += 1
        places[at] = slots[slot]
    return found[:count], places


@njit(cache=True, nogil=True)
def _sum_repeats(ids: Array, gradients: Array) -> Array:
    """Add each repeated id's gradient to its first one's, and return the firsts' positions."""
    found, places = distinct(ids)
    firsts = np.full(len(found), -1, np.int32)
    for at in range(len(ids)):
        if firsts[places[at]] < 0:
            firsts[places[at]] = at
        else:
            total, gradient = gradients[firsts[places[at]]], gradients[at]
            for column in range(len(total)):
                total[column] += gradient[column]
    return firsts


@njit(cache=True, nogil=True, error_model="numpy")
def _update(
    weight: Array,
    state: Array,
    ids: Array,
    gradients: Array,
    rule: int,
    rate: np.float32,
    step: int,
) -> None:
    width, epsilon = weight.shape[1], np.float32(EPSILON)
    first_scale, second_scale = np.float32(1 / (1 - BETA1**step)), np.float32(1 / (1 - BETA2**step))
    for at in _sum_repeats(ids, gradients):
        row, kept, gradient = weight[ids[at]], state[ids[at]], gradients[at]
        if rule == _ADAGRAD:
            for i in range(width):
                kept[i] += gradient[i] * gradient[i]
                row[i] -= rate * gradient[i] / (np.sqrt(kept[i]) + epsilon)
        elif rule == _ADAM:
            for i in range(width):
                first = kept[i] * np.float32(BETA1) + gradient[i] * np.float32(1 - BETA1)
                second = kept[width + i] * np.float32(BETA2)
                second += gradient[i] * gradient[i] * np.float32(1 - BETA2)
                kept[i], kept[width + i] = first, second
                row[i] -= rate * first * first_scale / (np.sqrt(second * second_scale) + epsilon)
        else:
            scale = rate
            if rule == _ROWWISE_ADAGRAD:
                squares = np.float32(0)
                for i in range(width):
                    squares += gradient[i] * gradient[i]
                kept[0] += squares / np.float32(width)
                scale = rate / (np.sqrt(kept[0]) + epsilon)
            for i in range(width):
                row[i] -= scale * gradient[i]
