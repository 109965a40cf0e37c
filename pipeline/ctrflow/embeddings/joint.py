"""Tables in one process: one gather and one update for each width, of the rows a batch touches."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrflow.artifacts.chunks import Region, Shard
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.groups import feature_order, groups_of
from ctrflow.embeddings.interface import LookedUp, TensorShard
from ctrflow.embeddings.packed import HostInputs, Inputs
from ctrflow.embeddings.rules import state_width
from ctrflow.embeddings.stores import CpuStore, DeviceStore, OffloadedStore, allocate
from ctrflow.embeddings.torch_update import Rate, Step
from ctrflow.models.settings import Optimizer
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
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
        pairs = zip(self._groups, self._gathers, strict=True)
        gathered = [gather(group.ids(batch)) for group, gather in pairs]
        return self._arranged(gathered, self._device.put_all(self._pooling_inputs(batch)), batch)

    def _pooling_inputs(self, batch: Batch) -> dict[str, Array]:
        inputs = {}
        for at, bags in enumerate(batch.bags):
            if at not in self._unpooled:
                inputs[f"bag owners/{at}"] = np.repeat(np.arange(len(bags)), bags.lengths)
                inputs[f"bag lengths/{at}"] = bags.lengths
        return inputs

    def _arranged(self, gathered: list[Tensor], inputs: Inputs, batch: Batch) -> LookedUp:
        """It takes only sizes from the batch."""
        parts, unpooled = [], {}
        for group, singles in zip(self._groups, gathered, strict=True):
            items: list[Tensor] = []
            if counts := [len(batch.bags[at].ids) for at in group.bags]:
                singles, *items = singles.split([len(batch) * len(group.singles), *counts])
            parts.append(singles.view(len(batch), len(group.singles) * group.width))
            for at, own in zip(group.bags, items, strict=True):
                if at in self._unpooled:
                    unpooled[self._unpooled[at]] = own
                else:
                    owners, lengths = inputs[f"bag owners/{at}"], inputs[f"bag lengths/{at}"]
                    parts.append(self._pool(own, owners, lengths))
        return LookedUp(self._in_order(parts, len(batch)), unpooled)

    def _in_order(self, parts: list[Tensor], rows: int) -> Tensor:
        if not parts:
            return torch.empty(rows, 0, device=self._device.where)
        vectors = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        if self._order == sorted(self._order):
            return vectors
        by_place = dict(zip(self._order, vectors.split(self._widths, dim=1), strict=True))
        return torch.cat([by_place[at] for at in sorted(by_place)], dim=1)

    def _pool(self, items: Tensor, owners: Tensor, lengths: Tensor) -> Tensor:
        sums = items.new_zeros(len(lengths), items.shape[1]).index_add(0, owners, items)
        return sums / lengths.unsqueeze(1) if self._averages else sums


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
        self._stores: list[CpuStore | DeviceStore | OffloadedStore] = []
        for group in groups_of(spec):
            weight, state = (
                allocate(group.rows, width, home, files_in)
                for width in (group.width, state_width(optimizer, group.width))
            )
            if offload:
                self._stores.append(OffloadedStore(weight, state, optimizer, device))
            elif device.is_host:
                self._stores.append(CpuStore(weight, state, optimizer))
            else:
                self._stores.append(DeviceStore(weight, state, optimizer, device))
        super().__init__(spec, device, [store.gather for store in self._stores])
        self._rate: Any = 0.0
        self._step: Any = 0

    def lookup_to_train(self, batch: Batch, rate: float, step: int) -> LookedUp:
        self._rate, self._step = rate, step
        return self.lookup(batch)

    def inputs(self, batch: Batch) -> HostInputs:
        """The host's share of a lookup on another device. Any thread may do it, and ahead."""
        inputs: dict[str, Array | Tensor] = {**self._pooling_inputs(batch)}
        for at, (group, store) in enumerate(zip(self._groups, self._stores, strict=True)):
            assert not isinstance(store, CpuStore)
            inputs |= store.inputs(group.ids(batch), at)
        return inputs

    def lookup_from(self, inputs: Inputs, batch: Batch, rate: Rate, step: Step) -> LookedUp:
        """The rest of `lookup_to_train`."""
        self._rate, self._step, gathered = rate, step, []
        for at, store in enumerate(self._stores):
            assert not isinstance(store, CpuStore)
            gathered.append(store.gather_from(inputs, at))
        return self._arranged(gathered, inputs, batch)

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
