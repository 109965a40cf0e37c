"""The gather and the sparse update as CPU kernels, with no sort and no table-sized temporary."""

from functools import partial

import numpy as np
from torch import Tensor, from_numpy, get_num_threads

from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.jit import kernel
from ctrflow.models.kernels.intrinsics import prefetch
from ctrflow.models.kernels.threads import run_all, run_on_rows
from ctrflow.models.settings import Optimizer
from ctrflow.transform.texts import Array

_SGD, _ADAGRAD, _ROWWISE_ADAGRAD, _ADAM = range(4)
_RULES = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise_adagrad": _ROWWISE_ADAGRAD, "adam": _ADAM}
_NUMBERS_PER_THREAD = 200_000
_ROWS_AHEAD = 16  # so many are on their way from memory at once
_NUMBERS_PER_MISS = 8  # what fetching a row costs, apart from its width


def load() -> None:
    """Now, so that the first step's time is a step's."""
    ids, rows = from_numpy(np.empty(0, np.int64)), from_numpy(np.empty((0, 2), np.float32))
    put_rows(rows, ids, gather_rows(rows, ids))
    update_rows(rows, rows, ids, rows, "sgd", 0, 1)
    distinct(ids.numpy())


def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    rows = np.empty((len(ids), table.shape[1]), np.float32)
    run_on_rows(partial(_gather, table.detach().numpy()), (ids.numpy(), rows), _threads(rows))
    return from_numpy(rows)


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
    update = partial(_update, *arrays, _RULES[optimizer], np.float32(rate), step)
    threads = _threads(arrays[-1])
    run_all([partial(update, share, threads) for share in range(threads)], threads)


def _threads(rows: Array) -> int:
    work = rows.size + _NUMBERS_PER_MISS * len(rows)
    return min(1 + work // _NUMBERS_PER_THREAD, get_num_threads())


# The kernels index with unsigned numbers, which spares Numba its check for negative ones.


@kernel()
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


@kernel()
def _gather(table: Array, ids: Array, rows: Array) -> None:
    for at in range(len(ids)):
        prefetch(table, ids[min(at + _ROWS_AHEAD, len(ids) - 1)])
        for i in range(table.shape[1]):
            rows[at, i] = table[np.uint64(ids[at]), i]


@kernel()
def _put(table: Array, ids: Array, rows: Array) -> None:
    for at in range(len(ids)):
        for i in range(table.shape[1]):
            table[np.uint64(ids[at]), i] = rows[at, i]


@kernel()
def _sum_repeats(ids: Array, gradients: Array, share: int, shares: int) -> tuple[Array, Array]:
    """Of one share of the ids. Neighbours go together, since they have a cache line in common."""
    own, sources, count = np.empty_like(ids), np.empty(len(ids), np.uint64), np.uint64(0)
    for at in range(len(ids)):
        own[count], sources[count] = ids[at], at
        count += np.uint64(((ids[at] >> 4) * 0x9E3779B1 & 0xFFFFFFFF) * shares >> 32 == share)
    found, places = distinct(own[:count])
    sums = np.zeros((len(found), gradients.shape[1]), np.float32)
    for at in range(len(places)):
        place, source = np.uint64(places[at]), sources[at]
        for i in range(gradients.shape[1]):
            sums[place, i] += gradients[source, i]
    return found, sums


@kernel(error_model="numpy")
def _update(
    weight: Array,
    state: Array,
    ids: Array,
    gradients: Array,
    rule: int,
    rate: np.float32,
    step: int,
    share: int,
    shares: int,
) -> None:
    width, epsilon = weight.shape[1], np.float32(EPSILON)
    first_scale, second_scale = np.float32(1 / (1 - BETA1**step)), np.float32(1 / (1 - BETA2**step))
    rows, sums = _sum_repeats(ids, gradients, share, shares)
    for at in range(len(rows)):
        row, upcoming = np.uint64(rows[at]), rows[min(at + _ROWS_AHEAD, len(rows) - 1)]
        prefetch(weight, upcoming)
        prefetch(state, upcoming)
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
