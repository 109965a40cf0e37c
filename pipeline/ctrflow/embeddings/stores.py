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
from ctrflow.embeddings.packed import HostInputs, Inputs
from ctrflow.embeddings.torch_update import Rate, Step
from ctrflow.models.settings import Optimizer
from ctrflow.transform.texts import Array

_CACHE_LINE = 64  # bytes


def allocate(rows: int, width: int, where: torch.device, files_in: Path | None) -> Tensor:
    """Zeros. A file has no name, so it goes with the process, even after `kill -9`."""
    if files_in is None and where.type == "cpu":  # NumPy asks for huge pages, and torch does not
        numbers = np.zeros(rows * width + _CACHE_LINE // 4, np.float32)
        start = -numbers.ctypes.data % _CACHE_LINE // 4  # or each row would take one line more
        return torch.from_numpy(numbers[start : start + rows * width].reshape(rows, width))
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


class DeviceStore:
    """Updates rows on the device that holds them, in shapes that follow from the batch's alone.

    The number of distinct ids is never known, since the host would have to wait for it. Each
    occurrence of an id gets the sum of all its gradients, and so all write the same row back.
    """

    def __init__(self, weight: Tensor, state: Tensor, optimizer: Optimizer, device: Device) -> None:
        self.weight, self.state, self._optimizer, self._device = weight, state, optimizer, device
        self._ids = self._vectors = weight[:0]

    def gather(self, ids: Array) -> Tensor:
        return self.gather_from(self._device.put_all(self.inputs(ids, 0)), 0)

    def inputs(self, ids: Array, group: int) -> HostInputs:
        return {f"ids/{group}": ids}

    def gather_from(self, inputs: Inputs, group: int) -> Tensor:
        self._ids = inputs[f"ids/{group}"]
        self._vectors = self.weight.index_select(0, self._ids)
        return self._vectors.requires_grad_(torch.is_grad_enabled())

    def update(self, rate: Rate, step: Step) -> None:
        if (gradients := self._vectors.grad) is None:
            return
        rows, state = self._vectors.detach(), self.state.index_select(0, self._ids)
        sums = torch_update.summed_repeats(self._ids, gradients)
        torch_update.update(rows, state, sums, self._optimizer, rate, step)
        self.weight.index_copy_(0, self._ids, rows)
        if state.numel():
            self.state.index_copy_(0, self._ids, state)


class OffloadedStore:
    """Copies a batch's distinct rows to the device, updates them there, and writes them back."""

    def __init__(self, weight: Tensor, state: Tensor, optimizer: Optimizer, device: Device) -> None:
        self.weight, self.state, self._optimizer, self._device = weight, state, optimizer, device
        self._ids = self._places = self._rows = self._state = self._vectors = weight[:0]
        numba_update.load()

    def gather(self, ids: Array) -> Tensor:
        return self.gather_from(self._device.put_all(self.inputs(ids, 0)), 0)

    def inputs(self, ids: Array, group: int) -> HostInputs:
        """Not the rows, which the steps in between may change."""
        distinct, places = numba_update.distinct(ids)
        return {f"ids/{group}": torch.from_numpy(distinct), f"places/{group}": places}

    def gather_from(self, inputs: Inputs, group: int) -> Tensor:
        put, is_training = self._device.put, torch.is_grad_enabled()
        self._ids, self._places = inputs[f"ids/{group}"], inputs[f"places/{group}"]
        self._rows = put(numba_update.gather_rows(self.weight, self._ids))
        if is_training:
            self._state = put(numba_update.gather_rows(self.state, self._ids))
        if self._device.is_host:
            self._vectors = numba_update.gather_rows(self._rows, self._places)
        else:
            self._vectors = self._rows.index_select(0, self._places)
        return self._vectors.requires_grad_(is_training)

    def update(self, rate: Rate, step: Step) -> None:
        if (gradients := self._vectors.grad) is None:
            return
        copies = self._rows, self._state
        local = numba_update if self._device.is_host else torch_update
        local.update_rows(*copies, self._places, gradients, self._optimizer, rate, step)
        for home, changed in zip((self.weight, self.state), copies, strict=True):
            numba_update.put_rows(home, self._ids, changed.cpu())
