"""The gather and the sparse update as CPU kernels, with no sort and no table-sized temporary."""

import numpy as np
from numba import njit
from torch import Tensor, from_numpy

from ctrflow.config.model import Optimizer
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.transform.texts import Array

_SGD, _ADAGRAD, _ROWWISE_ADAGRAD, _ADAM = range(4)
_RULES = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise_adagrad": _ROWWISE_ADAGRAD, "adam": _ADAM}


def load() -> None:
    """Now, so that the first step's time is a step's."""
    ids, rows = from_numpy(np.empty(0, np.int64)), from_numpy(np.empty((0, 2), np.float32))
    put_rows(rows, ids, gather_rows(rows, ids))
    update_rows(rows, rows, ids, rows, "sgd", 0, 1)
    distinct(ids.numpy())


def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    return from_numpy(_gather(table.detach().numpy(), ids.numpy()))


def put_rows(table: Tensor, ids: Tensor, rows: Tensor) -> None:
    _put(table.numpy(), ids.numpy(), rows.numpy())


def update_rows(
    weight: Tensor,
    state: Tensor,
    ids: Tensor,
    gradients: Tensor,
    optimizer: Optimizer,
    rate: float,
    step: int,
) -> None:
    """Sum each distinct id's gradients, then update its row once."""
    arrays = (weight.numpy(), state.numpy(), ids.numpy(), gradients.contiguous().numpy())
    _update(*arrays, _RULES[optimizer], np.float32(rate), step)


# The kernels index with unsigned numbers, which spares Numba its check for negative ones.


@njit(cache=True, nogil=True)
def distinct(ids: Array) -> tuple[Array, Array]:
    """The distinct ids in the order that they appear, and each id's place among them."""
    size = 1
    while size < 2 * len(ids):
        size *= 2
    slots, found, places = np.zeros(size, np.uint32), np.empty_like(ids), np.empty_like(ids)
    count, mask = 0, np.uint64(size - 1)
    for at in range(len(ids)):
        slot = np.uint64(ids[at] * 0x2545F4914F6CDD1D >> 32) & mask
        while slots[slot] and found[np.uint64(slots[slot] - 1)] != ids[at]:
            slot = slot + np.uint64(1) & mask
        if not slots[slot]:
            slots[slot], found[count] = count + 1, ids[at]
            count += 1
        places[at] = slots[slot] - 1
    return found[:count], places


@njit(cache=True, nogil=True)
def _gather(table: Array, ids: Array) -> Array:
    rows = np.empty((len(ids), table.shape[1]), np.float32)
    for at in range(len(ids)):
        for i in range(table.shape[1]):
            rows[at, i] = table[np.uint64(ids[at]), i]
    return rows


@njit(cache=True, nogil=True)
def _put(table: Array, ids: Array, rows: Array) -> None:
    for at in range(len(ids)):
        for i in range(table.shape[1]):
            table[np.uint64(ids[at]), i] = rows[at, i]


@njit(cache=True, nogil=True)
def _sum_repeats(ids: Array, gradients: Array) -> tuple[Array, Array]:
    found, places = distinct(ids)
    sums = np.zeros((len(found), gradients.shape[1]), np.float32)
    for at in range(len(ids)):
        for i in range(gradients.shape[1]):
            sums[np.uint64(places[at]), i] += gradients[at, i]
    return found, sums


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
    rows, sums = _sum_repeats(ids, gradients)
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        if rule == _ADAGRAD:
            for i in range(width):
                state[row, i] += sums[at, i] * sums[at, i]
                weight[row, i] -= rate * sums[at, i] / (np.sqrt(state[row, i]) + epsilon)
        elif rule == _ADAM:
            for i in range(width):
                first = state[row, i] * np.float32(BETA1) + sums[at, i] * np.float32(1 - BETA1)
                second = state[row, width + i] * np.float32(BETA2)
                second += sums[at, i] * sums[at, i] * np.float32(1 - BETA2)
                state[row, i], state[row, width + i] = first, second
                deviation = np.sqrt(second * second_scale) + epsilon
                weight[row, i] -= rate * first * first_scale / deviation
        else:
            scale = rate
            if rule == _ROWWISE_ADAGRAD:
                squares = np.float32(0)
                for i in range(width):
                    squares += sums[at, i] * sums[at, i]
                state[row, 0] += squares / np.float32(width)
                scale = rate / (np.sqrt(state[row, 0]) + epsilon)
            for i in range(width):
                weight[row, i] -= scale * sums[at, i]
