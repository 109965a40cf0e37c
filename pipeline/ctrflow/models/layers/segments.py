"""Sums over runs of rows, and their inverse. Each is the other's gradient.

torch's own `index_add` makes a call for each row, and adds in no fixed order on a GPU.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def total(values: Tensor, owners: Tensor, starts: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        zeros = values.new_zeros(starts.shape[0], values.shape[1])
        return zeros.scatter_add(0, owners.unsqueeze(1).expand_as(values), values)
    sums: Tensor = _Total.apply(values, owners, starts)  # type: ignore[no-untyped-call]
    return sums


def spread(values: Tensor, owners: Tensor, starts: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        return values.index_select(0, owners)
    copies: Tensor = _Spread.apply(values, owners, starts)  # type: ignore[no-untyped-call]
    return copies


def _sums(values: Tensor, starts: Tensor) -> Tensor:
    places = torch.arange(len(values), device=values.device)
    return functional.embedding_bag(places, values.detach().contiguous(), starts, mode="sum")


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, owners: Tensor, starts: Tensor) -> Tensor:
        context.owners = owners
        return _sums(values, starts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].contiguous().index_select(0, context.owners), None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, owners: Tensor, starts: Tensor) -> Tensor:
        context.starts = starts
        return values.contiguous().index_select(0, owners)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _sums(gradients[0], context.starts), None, None
