"""A GPU's way through training, on a CPU."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ctrflow.embeddings.device import Device


class Operators(TorchDispatchMode):
    """Records what this thread dispatches."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if operator.namespace == "aten":
            self.calls.append((operator, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        """As a CUDA graph: the same operators on the same memory, and none of the step's Python."""
        for operator, arguments, options, result in self.calls:
            again = operator(*arguments, **options)
            if not (operator.is_view or operator._schema.is_mutable):
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if old is not None:
                        old.copy_(new)


class CpuAsDevice(Device):
    """All but CUDA's own calls are the real ones."""

    warming_up = nullcontext

    def __init__(self, where):
        super().__init__(where)
        self.is_host, self.has_graphs, self.replays = False, True, 0

    def capture(self, work):
        with Operators() as recorded:
            work()

        def replay():
            self.replays += 1
            recorded.replay()

        return replay


def train_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("ctrflow.training.pytorch.rank.Device", CpuAsDevice)
