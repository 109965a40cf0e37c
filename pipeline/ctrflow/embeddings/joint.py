"""Tables in one process: one gather and one update for each width, of the rows a batch touches."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctrflow.artifacts.chunks import Region, Shard
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.groups import feature_order, groups_of
from ctrflow.embeddings.interface import TensorShard
from ctrflow.embeddings.rules import state_width
from ctrflow.embeddings.stores import CopyingStore, CpuStore, allocate
from ctrflow.models.settings import Optimizer
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags
from ctrflow.transform.texts import Array

Gather = Callable[[Array], Tensor]  # from a group's ids to their rows, on the device


class JointLookup:
    def __init__(self, spec: ModelSpec, device: Device, gathers: Sequence[Gather]) -> None:
        self._groups, self._gathers, self._device = groups_of(spec), gathers, device
        self._averages = spec.architecture.pooling == "mean"
        self._order, widths = feature_order(self._groups), spec.vector_widths
        self._widths = [widths[at] for at in self._order]

    def lookup(self, batch: Batch) -> Tensor:
        parts = []
        for group, gather in zip(self._groups, self._gathers, strict=True):
            singles = gather(group.ids(batch))
            bags, pooled = [batch.bags[at] for at in group.bags], []
            if bags:
                counts = [len(batch) * len(group.singles), *(len(bag.ids) for bag in bags)]
                singles, *items = singles.split(counts)
                pooled = list(map(self._pool, items, bags))
            parts += [singles.view(len(batch), len(group.singles) * group.width), *pooled]
        if not parts:
            return torch.empty(len(batch), 0, device=self._device.where)
        vectors = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        if self._order == sorted(self._order):
            return vectors
        by_place = dict(zip(self._order, vectors.split(self._widths, dim=1), strict=True))
        return torch.cat([by_place[at] for at in sorted(by_place)], dim=1)

    def _pool(self, items: Tensor, bags: Bags) -> Tensor:
        lengths = bags.lengths
        owners = self._device.put(np.repeat(np.arange(len(lengths)), lengths))
        sums = items.new_zeros(len(lengths), items.shape[1]).index_add(0, owners, items)
        return sums / self._device.put(lengths).unsqueeze(1) if self._averages else sums


class JointTables(JointLookup):
    def __init__(
        self,
        spec: ModelSpec,
        device: Device,
        optimizer: Optimizer,
        *,
        offload: bool = False,
        files_in: Path | None = None,
    ) -> None:
        """Offloaded tables are in host memory, or in files in the folder `files_in`."""
        home = torch.device("cpu") if offload else device.where
        self._stores: list[CpuStore | CopyingStore] = []
        for group in groups_of(spec):
            weight, state = (
                allocate(group.rows, width, home, files_in)
                for width in (group.width, state_width(optimizer, group.width))
            )
            if offload or home.type != "cpu":
                self._stores.append(CopyingStore(weight, state, optimizer, device))
            else:
                self._stores.append(CpuStore(weight, state, optimizer))
        super().__init__(spec, device, [store.gather for store in self._stores])
        self._rate, self._step = 0.0, 0

    def lookup_to_train(self, batch: Batch, rate: float, step: int) -> Tensor:
        self._rate, self._step = rate, step
        return self.lookup(batch)

    def update(self) -> None:
        for store in self._stores:
            store.update(self._rate, self._step)

    def shards(self) -> list[Shard]:
        return [
            TensorShard(
                Region(table, range(len(rows)), range(group.width)),
                store.weight[rows.start : rows.stop],
                store.state[rows.start : rows.stop],
            )
            for group, store in zip(self._groups, self._stores, strict=True)
            for table, rows in group.tables.items()
        ]
