"""The rows of a joint table, with their optimizer state.

What a store gathers is a leaf, so autograd stops there and never sees the table.
"""

import mmap
import os
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from ctrflow.config.model import Optimizer
from ctrflow.embeddings import numba_update, torch_update
from ctrflow.embeddings.device import Device
from ctrflow.transform.texts import Array


def allocate(rows: int, width: int, where: torch.device, files_in: Path | None) -> Tensor:
    """Zeros. A file has no name, so it goes with the process, even after `kill -9`."""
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
        # Loads the kernel now, so that the first step's time is a step's.
        numba_update.update_rows(weight, state, self._ids, self._vectors, optimizer, 0, 1)

    def gather(self, ids: Array) -> Tensor:
        self._ids = torch.from_numpy(ids)
        self._vectors = self.weight.index_select(0, self._ids)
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
        self._ids = self._rows = self._state = weight[:0]
        numba_update.distinct(torch.empty(0, dtype=torch.int64).numpy())

    def gather(self, ids: Array) -> Tensor:
        distinct, places = numba_update.distinct(ids)
        put = self._device.put
        self._ids = torch.from_numpy(distinct) if self.weight.is_cpu else put(distinct)
        self._rows = put(self.weight.index_select(0, self._ids))
        if torch.is_grad_enabled():
            self._state = put(self.state.index_select(0, self._ids))
            self._rows.requires_grad_()
        return self._rows.index_select(0, put(places))

    def update(self, rate: float, step: int) -> None:
        if self._rows.grad is None:
            return
        rows = self._rows.detach()
        torch_update.update(rows, self._state, self._rows.grad, self._optimizer, rate, step)
        for home, changed in ((self.weight, rows), (self.state, self._state)):
            home.index_copy_(0, self._ids, changed.to(home.device))
