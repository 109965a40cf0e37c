"""DLRM's dot interaction as one CPU kernel each way. `PairwiseDots` is its plain version.

A row's matrices are too small for BLAS, and picking their triangle out afterwards costs more than
the products. Here a row is read once, and its pairs go straight to where the top MLP wants them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ctrflow.models.intrinsics import LANES, combine, move
from ctrflow.transform.texts import Array

_ALIGNMENT = 16  # MKL multiplies up to twice as fast where a row is a multiple of this
_NUMBERS_PER_THREAD = 4_000_000


class _DotInteraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bottom: Tensor, vectors: Tensor) -> Tensor:
        bottom, vectors = bottom.contiguous(), vectors.contiguous()
        ctx.save_for_backward(bottom, vectors)
        count = 1 + vectors.shape[1] // bottom.shape[1]
        used = count * (count - 1) // 2 + bottom.shape[1]
        result = bottom.new_empty(len(bottom), used + -used % _ALIGNMENT)
        _run(_forward, bottom, vectors, result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        by_bottom, by_vectors = map(torch.empty_like, ctx.saved_tensors)
        _run(_backward, *ctx.saved_tensors, gradient.contiguous(), by_bottom, by_vectors)
        return by_bottom, by_vectors


def interact(bottom: Tensor, vectors: Tensor) -> Tensor:
    """From [rows, width] and [rows, columns * width] to the pairs' products, `bottom` and zeros."""
    function: Any = _DotInteraction
    result: Tensor = function.apply(bottom, vectors)
    return result


def load() -> None:
    """Now, so that the first step's time is a step's."""
    empty = torch.empty(0, 1, dtype=torch.float32, device="cpu")
    _run(_forward, *[empty] * 3)
    _run(_backward, *[empty] * 5)


def _run(kernel: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.detach().numpy() for tensor in tensors]
    threads = min(max(a.size for a in arrays) // _NUMBERS_PER_THREAD, torch.get_num_threads())
    if threads < 2:
        kernel(*arrays)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(kernel, *(np.array_split(array, threads) for array in arrays)))


@njit(inline="always")
def _copy(target: Array, at: int, gap: int, source: Array, start: int, step: int, n: int) -> None:
    """Unsigned indices spare Numba its check for negative ones."""
    for k in range(n):
        target[np.uint64(at + k * gap)] = source[np.uint64(start + k * step)]


@njit(cache=True, nogil=True)
def _forward(bottom: Array, vectors: Array, result: Array) -> None:
    width, columns, length = bottom.shape[1], vectors.shape[1], result.shape[1]
    count = 1 + columns // width
    padded, pairs = -(-count // LANES) * LANES, count * (count - 1) // 2
    by_column, products = (
        np.zeros((width, padded), np.float32),
        np.empty(pairs + padded, np.float32),
    )
    turned, firsts, others, out = by_column.ravel(), bottom.ravel(), vectors.ravel(), result.ravel()
    for row in range(len(bottom)):
        _copy(turned, 0, padded, firsts, row * width, 1, width)
        for column in range(width):
            _copy(turned, column * padded + 1, 1, others, row * columns + column, width, count - 1)
        for vector in range(1, count):  # each overwrites what the one before wrote past its pairs
            at, first = vector * (vector - 1) // 2, row * columns + (vector - 1) * width
            for start in range(0, vector, LANES):
                combine(products, at + start, others, first, 1, by_column, start, width)
        move(out, row * length, products, 0, pairs)
        move(out, row * length + pairs, firsts, row * width, width)
        result[row, pairs + width :] = 0


@njit(cache=True, nogil=True)
def _backward(
    bottom: Array, vectors: Array, gradient: Array, by_bottom: Array, by_vectors: Array
) -> None:
    width, columns = bottom.shape[1], vectors.shape[1]
    count = 1 + columns // width
    padded, pairs = -(-count // LANES) * LANES, count * (count - 1) // 2
    symmetric, own = np.zeros((count, padded), np.float32), np.empty(count * width, np.float32)
    cells, turned = symmetric.ravel(), np.empty(padded, np.float32)
    firsts, others, given = bottom.ravel(), vectors.ravel(), gradient.ravel()
    out, sums = by_vectors.ravel(), np.empty(columns, np.float32)
    for row in range(len(bottom)):
        move(own, 0, firsts, row * width, width)
        move(own, width, others, row * columns, columns)
        for vector in range(1, count):
            first = row * gradient.shape[1] + vector * (vector - 1) // 2
            for other in range(vector):
                value = given[np.uint64(first + other)]
                cells[np.uint64(vector * padded + other)] = value
                cells[np.uint64(other * padded + vector)] = value
        for column in range(width):
            for start in range(0, count, LANES):
                combine(turned, start, own, column, width, symmetric, start, count)
            by_bottom[row, column] = turned[0] + gradient[row, pairs + column]
            _copy(sums, column, width, turned, 1, 1, count - 1)
        move(out, row * columns, sums, 0, columns)
