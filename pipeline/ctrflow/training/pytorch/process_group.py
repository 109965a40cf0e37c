"""Ranks on torch.distributed."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from ctrflow.errors import StageError

_LOST = re.compile(r"Connection (closed|reset)|Timed out|Broken pipe|Read error", re.IGNORECASE)


class TorchProcessGroup:
    """Messages go over Gloo even beside GPUs, so that they never wait for one."""

    def __init__(self, messages: dist.ProcessGroup, tensors: dist.ProcessGroup) -> None:
        self._messages, self.tensors = messages, tensors
        self.rank, self.size = messages.rank(), messages.size()
        self.shares = self.size

    @classmethod
    def form(cls, where: torch.device, seconds: float) -> "TorchProcessGroup":
        backends = ("gloo", "nccl" if where.type == "cuda" else "gloo")
        timeout = timedelta(seconds=seconds)
        groups = [dist.new_group(backend=backend, timeout=timeout) for backend in backends]
        _keep_gloo_from_preempting()
        return cls(*groups)

    def gather(self, value: Any) -> list[Any]:
        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        sizes = [int(size) for size in self._all(torch.tensor([len(data)]))]
        parts = self._all(torch.nn.functional.pad(data, (0, max(sizes) - len(data))))
        return [
            json.loads(p[:size].numpy().tobytes()) for p, size in zip(parts, sizes, strict=True)
        ]

    def any(self, *flags: bool) -> list[bool]:
        counts = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(counts, group=self._messages)
        return [count > 0 for count in counts.tolist()]

    def exchange(self, parts: Sequence[bytes]) -> list[bytes]:
        sent = torch.tensor([len(part) for part in parts])
        dist.all_to_all_single(due := torch.empty_like(sent), sent, group=self._messages)
        data = torch.from_numpy(np.concatenate([np.frombuffer(own, np.uint8) for own in parts]))
        received = data.new_empty(sum(due.tolist()))
        dist.all_to_all_single(received, data, due.tolist(), sent.tolist(), self._messages)
        return [part.numpy().tobytes() for part in received.split(due.tolist())]

    def average(self, values: Tensor) -> Tensor:
        """In place."""
        dist.all_reduce(values, group=self.tensors)
        return values.div_(self.size)

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            dist.broadcast(tensor, src=0, group=self.tensors)

    def _all(self, own: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own, group=self._messages)
        return parts


def _keep_gloo_from_preempting() -> None:
    """Its socket thread would take the core from a sender, and then spin on that sender's lock."""
    for name in Path("/proc/self/task").glob("*/comm") if sys.platform == "linux" else ():
        with suppress(OSError):
            if name.read_text() == "gloo_tcp_loop\n":
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not (match := _LOST.search(str(error))):
            raise
        raise StageError(
            f"Another worker ended, or did not answer within worker_timeout_seconds "
            f"({match[0].lower()}). The same command resumes from the last checkpoint."
        ) from error
