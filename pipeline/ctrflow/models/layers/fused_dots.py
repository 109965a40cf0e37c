"""The dot interaction's kernels, as a step of torch's autograd."""

from typing import Any

import torch
from torch import Tensor

from ctrflow.models.kernels import dots
from ctrflow.transform.texts import Array

_ALIGNMENT = 16  # MKL multiplies up to twice as fast where a row is a multiple of this


class _DotInteraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bottom: Tensor, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(bottom, vectors)
        used = dots.used_columns(bottom.shape[1], vectors.shape[1])
        columns, threads = used + -used % _ALIGNMENT, torch.get_num_threads()
        return torch.from_numpy(dots.interact(_array(bottom), _array(vectors), columns, threads))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        bottom, vectors = map(_array, ctx.saved_tensors)
        results = dots.gradients(bottom, vectors, _array(gradient), torch.get_num_threads())
        return tuple(map(torch.from_numpy, results))


def interact(bottom: Tensor, vectors: Tensor) -> Tensor:
    """From [rows, width] and [rows, columns * width] to the pairs' products, `bottom` and zeros."""
    function: Any = _DotInteraction
    result: Tensor = function.apply(bottom, vectors)
    return result


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()
