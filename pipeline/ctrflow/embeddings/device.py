"""The device that computes, and all that takes CUDA's streams. The host waits for none of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from ctrflow.embeddings.packed import HostInputs, Inputs, Packed
from ctrflow.transform.texts import Array


class Device:
    def __init__(self, where: torch.device) -> None:
        self.where, self.is_host, self.has_graphs = where, where.type == "cpu", where.type == "cuda"
        self._copies = torch.cuda.Stream(where) if where.type == "cuda" else None
        self._captures = torch.cuda.Stream(where) if where.type == "cuda" else None

    def put(self, values: Array | Tensor) -> Tensor:
        """The host runs ahead of a GPU, so a copy on its own stream overlaps the step before."""
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
        if self._copies is None or not tensor.is_cpu or not tensor.numel():
            return tensor.to(self.where)
        with torch.cuda.stream(self._copies):
            copy = tensor.contiguous().pin_memory().to(self.where, non_blocking=True)
        self._wait_for(copy, self._copies.record_event())
        return copy

    def put_all(self, inputs: HostInputs) -> Inputs:
        return {k: own if isinstance(own, Tensor) else self.put(own) for k, own in inputs.items()}

    def send(self, inputs: HostInputs) -> Packed:
        """Starts one copy for all. Any thread may send, and the one that computes receives."""
        if self._copies is None:
            packed = Packed.of(inputs, pinned=False)
            return replace(packed, buffer=packed.buffer.to(self.where))
        with torch.cuda.stream(self._copies):  # torch keeps a pinned buffer until its copy ends
            packed = Packed.of(inputs, pinned=True)
            buffer = packed.buffer.to(self.where, non_blocking=True)
        return replace(packed, buffer=buffer, copied=self._copies.record_event())

    def receive(self, packed: Packed) -> Packed:
        if packed.copied is not None:
            self._wait_for(packed.buffer, packed.copied)
        return packed

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """On the capture's stream, for which libraries allocate at their first call."""
        assert self._captures is not None
        computing = torch.cuda.current_stream(self.where)
        self._captures.wait_stream(computing)
        with torch.cuda.stream(self._captures):
            yield
        computing.wait_stream(self._captures)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Does the work once, and returns what does its kernels again, on the same memory."""
        graph = torch.cuda.CUDAGraph()
        # In the default mode, pinning memory on the prefetching thread would end the capture.
        with torch.cuda.graph(graph, stream=self._captures, capture_error_mode="thread_local"):
            work()
        graph.replay()
        return graph.replay

    def _wait_for(self, copy: Tensor, copied: torch.cuda.Event) -> None:
        computing = torch.cuda.current_stream(self.where)
        computing.wait_event(copied)
        copy.record_stream(computing)  # or a later copy could get its memory too early
