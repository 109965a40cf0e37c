"""All tables end to end in one tensor: one gather and one update a step, of the rows it touches."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ctrflow.config.model import Optimizer
from ctrflow.config.schema import Schema
from ctrflow.data.batch import Batch
from ctrflow.embeddings import torch_update
from ctrflow.embeddings.initial import BLOCK_ROWS, initial_block
from ctrflow.embeddings.rules import state_width
from ctrflow.transform.texts import Array


def initial_rows(schema: Schema, width: int, seed: int) -> Iterator[Array]:
    for table, rows in schema.tables.items():
        for start in range(0, rows, BLOCK_ROWS):
            yield initial_block(seed, table, rows, width, start)


class JointTable:
    def __init__(
        self,
        schema: Schema,
        width: int,
        rows: Iterable[Array],
        device: torch.device,
        optimizer: Optimizer = "sgd",
    ) -> None:
        """`rows` are those of all tables, in the schema's order and in blocks of any size."""
        total, self._width = sum(schema.tables.values()), width
        self._weight = torch.empty(total, width, device=device)
        self._state = torch.zeros(total, state_width(optimizer, width), device=device)
        start = 0
        for block in rows:
            self._weight[start : start + len(block)] = torch.tensor(block)
            start += len(block)
        self._starts = schema.table_offsets()
        offsets, singles = np.array(schema.feature_offsets(), np.int64), len(schema.single_valued)
        self._single_offsets, self._bag_offsets = offsets[:singles], offsets[singles:]
        self._optimizer, self._steps = optimizer, 0
        self._ids = self._vectors = self._weight[:0]

    def lookup(self, batch: Batch) -> Tensor:
        parts = [(batch.ids + self._single_offsets).reshape(-1)]
        parts += [bags.ids + at for bags, at in zip(batch.bags, self._bag_offsets, strict=True)]
        self._ids = self._on_device(np.concatenate(parts) if batch.bags else parts[0])
        # A leaf, so that autograd stops at the gathered rows and never sees the table.
        self._vectors = self._weight.index_select(0, self._ids)
        self._vectors.requires_grad_(torch.is_grad_enabled())
        shape = (*batch.ids.shape, self._width)
        if not batch.bags:
            return self._vectors.view(shape)
        singles, *items = self._vectors.split([len(part) for part in parts])
        means = [self._mean(v, bags.lengths) for v, bags in zip(items, batch.bags, strict=True)]
        return torch.cat([singles.view(shape), torch.stack(means, dim=1)], dim=1)

    def update(self, learning_rate: float) -> None:
        if self._vectors.grad is None or not len(self._ids):
            return
        self._steps += 1
        update_rows = torch_update.update_rows
        if self._weight.is_cpu:
            from ctrflow.embeddings import numba_update  # scoring need not wait for Numba

            update_rows = numba_update.update_rows
        tensors = (self._weight, self._state, self._ids, self._vectors.grad)
        update_rows(*tensors, self._optimizer, learning_rate, self._steps)

    def read_rows(self, table: str, start: int, stop: int) -> Array:
        first = self._starts[table]
        return self._weight[first + start : first + stop].cpu().numpy()

    def _mean(self, vectors: Tensor, lengths: Array) -> Tensor:
        owners = self._on_device(np.repeat(np.arange(len(lengths)), lengths))
        sums = vectors.new_zeros(len(lengths), self._width).index_add(0, owners, vectors)
        return sums / self._on_device(lengths).unsqueeze(1)

    def _on_device(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self._weight.device, non_blocking=True)
