"""Copying to the device that computes, without making the host wait."""

import torch
from torch import Tensor

from ctrflow.transform.texts import Array


class Device:
    def __init__(self, where: torch.device) -> None:
        self.where = where
        self._copies = torch.cuda.Stream(where) if where.type == "cuda" else None

    def put(self, values: Array | Tensor) -> Tensor:
        """The host runs ahead of a GPU, so a copy on its own stream overlaps the step before."""
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
        if self._copies is None or not tensor.is_cpu or not tensor.numel():
            return tensor.to(self.where)
        with torch.cuda.stream(self._copies):
            copy = tensor.contiguous().pin_memory().to(self.where, non_blocking=True)
        computing = torch.cuda.current_stream(self.where)
        computing.wait_stream(self._copies)
        copy.record_stream(computing)
        return copy
