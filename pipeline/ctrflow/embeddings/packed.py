"""A step's arrays in one buffer, so that one copy takes them to the device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ctrflow.transform.texts import Array

HostInputs = Mapping[str, Array | Tensor]  # arrays go to the device, and tensors stay on the host
Inputs = Mapping[str, Tensor]
_ALIGNMENT = 256  # as a GPU's own allocations have, which its vectorised kernels need


class Part(NamedTuple):
    name: str
    start: int
    stop: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def view(self, buffer: Tensor) -> Tensor:
        return buffer[self.start : self.stop].view(self.dtype).view(self.shape)


@dataclass(frozen=True)
class Packed:
    buffer: Tensor  # of bytes
    layout: tuple[Part, ...]
    on_host: Inputs
    copied: torch.cuda.Event | None = None

    @classmethod
    def of(cls, inputs: HostInputs, *, pinned: bool) -> "Packed":
        arrays = {name: own for name, own in inputs.items() if not isinstance(own, Tensor)}
        layout, size = [], 0
        for name, own in arrays.items():
            dtype = getattr(torch, own.dtype.name)
            layout.append(Part(name, size, size + own.nbytes, dtype, own.shape))
            size += -(-own.nbytes // _ALIGNMENT) * _ALIGNMENT
        buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pinned)
        memory = buffer.numpy()  # torch's copy would wake its pool of threads
        for part, own in zip(layout, arrays.values(), strict=True):
            memory[part.start : part.stop].view(own.dtype).reshape(own.shape)[...] = own
        on_host = {name: own for name, own in inputs.items() if isinstance(own, Tensor)}
        return cls(buffer, tuple(layout), on_host)

    def inputs(self) -> Inputs:
        return {**self.on_host, **{part.name: part.view(self.buffer) for part in self.layout}}
