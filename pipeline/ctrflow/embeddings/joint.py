"""Tables in one process: one gather and one update for each width, of the rows a batch touches."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctrflow.artifacts.chunks import Region, Shard
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.groups import feature_order, groups_of
from ctrflow.embeddings.interface import LookedUp, TensorShard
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
        widths, singles = spec.vector_widths, len(spec.features.single_valued)
        self._order = [at for at in feature_order(self._groups) if at < len(widths)]
        self._widths = [widths[at] for at in self._order]
        self._unpooled = dict(enumerate(spec.architecture.unpooled, len(widths) - singles))

    def lookup(self, batch: Batch) -> LookedUp:
        parts, unpooled = [], {}
        for group, gather in zip(self._groups, self._gathers, strict=True):
            singles, items = gather(group.ids(batch)), []
            if bags := [batch.bags[at] for at in group.bags]:
                counts = [len(batch) * len(group.singles), *(len(bag.ids) for bag in bags)]
                singles, *items = singles.split(counts)
            parts.append(singles.view(len(batch), len(group.singles) * group.width))
            for at, own, bag in zip(group.bags, items, bags, strict=True):
                if at in self._unpooled:
                    unpooled[self._unpooled[at]] = own
                else:
                    parts.append(self._pool(own, bag))
        return LookedUp(self._in_order(parts, len(batch)), unpooled)

    def _in_order(self, parts: list[Tensor], rows: int) -> Tensor:
        if not parts:
            return torch.empty(rows, 0, device=self._device.where)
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

    def lookup_to_train(self, batch: Batch, rate: float, step: int) -> LookedUp:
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
