"""The rows of a joint table, with their optimizer state.

What a store gathers is a leaf, so autograd stops there and never sees the table.
"""

import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctrflow.embeddings import numba_update, torch_update
from ctrflow.embeddings.device import Device
from ctrflow.models.settings import Optimizer
from ctrflow.transform.texts import Array


def allocate(rows: int, width: int, where: torch.device, files_in: Path | None) -> Tensor:
    """Zeros. A file has no name, so it goes with the process, even after `kill -9`."""
    if files_in is None and where.type == "cpu":  # NumPy asks for huge pages, and torch does not
        return torch.from_numpy(np.zeros((rows, width), np.float32))
    if files_in is None or not width:
        return torch.zeros(rows, width, device=where)
    with tempfile.TemporaryFile(dir=files_in) as file:
        file.truncate(4 * rows * width)
        if hasattr(os, "posix_fallocate"):  # or a full disk would be a crash, and not an error
            os.posix_fallocate(file.fileno(), 0, 4 * rows * width)
        mapped = mmap.mmap(file.fileno(), 0)
    mapped.madvise(mmap.MADV_RANDOM)
    return torch.frombuffer(mapped, dtype=torch.float32).view(rows, width)


class CpuStore:
    """Updates rows where they lie."""

    def __init__(self, weight: Tensor, state: Tensor, optimizer: Optimizer) -> None:
        self.weight, self.state, self._optimizer = weight, state, optimizer
        self._ids, self._vectors = torch.empty(0, dtype=torch.int64), weight[:0]
        numba_update.load()

    def gather(self, ids: Array) -> Tensor:
        self._ids = torch.from_numpy(ids)
        self._vectors = numba_update.gather_rows(self.weight, self._ids)
        return self._vectors.requires_grad_(torch.is_grad_enabled())

    def update(self, rate: float, step: int) -> None:
        if self._vectors.grad is not None:
            tensors = (self.weight, self.state, self._ids, self._vectors.grad)
            numba_update.update_rows(*tensors, self._optimizer, rate, step)


class CopyingStore:
    """Copies a batch's distinct rows to the device, updates them there, and writes them back.

    It serves offloaded tables, and tables on a GPU. The host finds the distinct ids, since it would
    have to wait for a GPU to learn their number.
    """

    def __init__(self, weight: Tensor, state: Tensor, optimizer: Optimizer, device: Device) -> None:
        self.weight, self.state, self._optimizer, self._device = weight, state, optimizer, device
        self._ids = self._places = self._rows = self._state = self._vectors = weight[:0]
        numba_update.load()

    def gather(self, ids: Array) -> Tensor:
        distinct, places = numba_update.distinct(ids)
        put, is_training = self._device.put, torch.is_grad_enabled()
        self._ids = torch.from_numpy(distinct) if self.weight.is_cpu else put(distinct)
        self._places, self._rows = put(places), put(_rows(self.weight, self._ids))
        if is_training:
            self._state = put(_rows(self.state, self._ids))
        self._vectors = _rows(self._rows, self._places)
        return self._vectors.requires_grad_(is_training)

    def update(self, rate: float, step: int) -> None:
        if (gradients := self._vectors.grad) is None:
            return
        copies, local = (
            (self._rows, self._state),
            numba_update if gradients.is_cpu else torch_update,
        )
        local.update_rows(*copies, self._places, gradients, self._optimizer, rate, step)
        for home, changed in zip((self.weight, self.state), copies, strict=True):
            if home.is_cpu:
                numba_update.put_rows(home, self._ids, changed.cpu())
            else:
                home.index_copy_(0, self._ids, changed)


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    return numba_update.gather_rows(table, ids) if table.is_cpu else table.index_select(0, ids)
