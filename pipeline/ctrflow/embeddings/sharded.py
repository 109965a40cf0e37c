"""Tables spread over ranks by TorchRec. Each rank allocates its own slices alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, distributed
from torch.distributed import ProcessGroup
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv

from ctrflow.artifacts.chunks import Region, Shard
from ctrflow.embeddings import torch_update
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.interface import LookedUp, TensorShard
from ctrflow.embeddings.placement import PlacedTable
from ctrflow.embeddings.rules import EPSILON, state_width
from ctrflow.models.settings import Optimizer
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags

_FUSED = {
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
    "rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
}


class ShardedTables:
    """Every rank must bring the same number of rows. Gradients are averaged over the ranks.

    An unpooled entry is a bag of one, so that a table has one kernel, and one update a step.
    TorchRec wants equally many bags under each key. So a sequence's entries are dealt to as many
    keys as the pooled features have, and the bags that fill up the shorter keys are empty.
    """

    def __init__(
        self,
        spec: ModelSpec,
        placed: dict[str, PlacedTable],
        device: Device,
        optimizer: Optimizer,
        group: ProcessGroup,
    ) -> None:
        self._spec, self._device, self._optimizer = spec, device, optimizer
        self._placed, self._rank, self._group = placed, group.rank(), group
        # Users' names may hold dots, which torch's module names cannot.
        self._names = {table: f"t{at}" for at, table in enumerate(placed)}
        self._pooled = spec.pooled
        self._unpooled = spec.features.sparse[len(self._pooled) :]
        dealt = [own for own in self._unpooled for _ in self._pooled]
        self._keys = {f"f{at}": own for at, own in enumerate([*self._pooled, *dealt])}
        self._module = self._shard(group)
        self._rate, self._step = 0.0, 0
        self._replicas = {
            table: self._replica(table) for table in placed if placed[table].kind == "replicated"
        }
        self._shards = [shard for table in placed for shard in self._local_shards(table)]

    def lookup(self, batch: Batch) -> LookedUp:
        put, rows, count = self._device.put, len(batch), len(self._pooled)
        singles, bags = batch.ids.shape[1], batch.bags
        stride = self._stride(rows, bags[count - singles :])
        ids = [batch.ids.T.reshape(-1), *(own.ids for own in bags)]
        lengths = np.zeros((len(self._keys), stride), np.int32)
        lengths[:singles, :rows] = 1
        for at, own in enumerate(bags[: count - singles], start=singles):
            lengths[at, :rows] = own.lengths
        for at, own in enumerate(bags[count - singles :], start=1):
            lengths[at * count :].reshape(-1)[: len(own.ids)] = 1
        features = KeyedJaggedTensor(
            keys=list(self._keys),
            values=put(np.concatenate(ids, dtype=np.int64)),
            lengths=put(lengths.reshape(-1)),
            stride=stride,
            length_per_key=lengths.sum(1).tolist(),
        )
        sums, widths = self._module(features).wait().to_dict(), self._spec.architecture.widths
        vectors = [
            sums[key] if sums[key].shape[1] == width else sums[key][:, :width]
            for key, width in ((key, widths[own.table]) for key, own in self._keys.items())
        ]
        pooled = [own if stride == rows else own[:rows] for own in vectors[:count]]
        if self._spec.architecture.pooling == "mean":
            for at, own in enumerate(bags[: count - singles], start=singles):
                pooled[at] = pooled[at] / put(own.lengths).unsqueeze(1)
        entries = zip(self._unpooled, bags[count - singles :], strict=True)
        items = {
            feature.name: torch.cat(vectors[at * count : (at + 1) * count])[: len(own.ids)]
            for at, (feature, own) in enumerate(entries, start=1)
        }
        return LookedUp(torch.cat(pooled, dim=1), items)

    def _stride(self, rows: int, unpooled: list[Bags]) -> int:
        """The bags under each key, on which all ranks agree."""
        if not unpooled:
            return rows
        needed = max(rows, *(-(-len(own.ids) // len(self._pooled)) for own in unpooled))
        most = torch.tensor(needed, device=self._device.where)
        distributed.all_reduce(most, distributed.ReduceOp.MAX, self._group)
        return int(most)

    def lookup_to_train(self, batch: Batch, rate: float, step: int) -> LookedUp:
        self._rate, self._step = rate, step
        fused = self._module.fused_optimizer  # it updates during the backward pass
        for group in fused.param_groups:
            group["lr"] = rate
        fused.step()  # which only hands the rate to the kernels
        return self.lookup(batch)

    def update(self) -> None:
        for weight, state in self._replicas.values():
            if weight.grad is not None:
                tensors = (weight.detach(), state, weight.grad)
                torch_update.update(*tensors, self._optimizer, self._rate, self._step)
        for weight, _ in self._replicas.values():  # they share one gradient
            weight.grad = None

    def shards(self) -> list[Shard]:
        return self._shards

    def _shard(self, group: ProcessGroup) -> Any:
        tables = [
            EmbeddingBagConfig(
                name=self._names[table],
                num_embeddings=shape.rows,
                embedding_dim=self._placed[table].slices[-1].columns.stop,
                feature_names=[
                    key for key, feature in self._keys.items() if feature.table == table
                ],
            )
            for table, shape in self._spec.tables.items()
        ]
        module = EmbeddingBagCollection(tables, device=torch.device("meta"))
        sharder = EmbeddingBagCollectionSharder(
            fused_params={"optimizer": _FUSED[self._optimizer], "eps": EPSILON}
        )
        plan = sharding_plan.construct_module_sharding_plan(
            module,
            {self._names[table]: _as_torchrec(placed) for table, placed in self._placed.items()},
            sharder,
            world_size=group.size(),
            device_type=self._device.where.type,
        )
        environment = ShardingEnv.from_process_group(group)
        return sharder.shard(module, plan, environment, self._device.where)

    def _replica(self, table: str) -> tuple[Tensor, Tensor]:
        weight = self._module.embedding_bags[self._names[table]].weight
        shape = (len(weight), state_width(self._optimizer, weight.shape[1]))
        return weight, torch.zeros(shape, device=self._device.where)

    def _local_shards(self, table: str) -> Iterator[Shard]:
        width = self._spec.architecture.widths[table]
        for (row, column), weight, state in self._local_tensors(table):
            columns = range(column, min(column + weight.shape[1], width))
            yield TensorShard(
                Region(table, range(row, row + len(weight)), columns),
                weight.detach()[:, : len(columns)],
                state[:, : len(columns)],
                is_copy=table in self._replicas and self._rank > 0,
            )

    def _local_tensors(self, table: str) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """Each local slice's offsets, weights and state."""
        if table in self._replicas:
            yield [0, 0], *self._replicas[table]
            return
        key = f"embedding_bags.{self._names[table]}.weight"
        states = self._module.fused_optimizer.state_dict()["state"].get(key, {})
        for at, shard in enumerate(self._module.state_dict()[key].local_shards()):
            state = shard.tensor[:, :0]
            if self._optimizer != "sgd":
                state = states[f"{self._names[table]}.momentum1"].local_shards()[at].tensor
            offsets = shard.metadata.shard_offsets
            yield offsets, shard.tensor, state if state.ndim == 2 else state.unsqueeze(1)


def _as_torchrec(placed: PlacedTable) -> Any:
    ranks = [piece.rank for piece in placed.slices]
    if placed.kind == "replicated":
        return sharding_plan.data_parallel()
    if placed.kind == "row_wise":
        return sharding_plan.row_wise(compute_kernel="fused")
    if placed.kind == "column_wise":
        return sharding_plan.column_wise(ranks, compute_kernel="fused")
    return sharding_plan.table_wise(ranks[0], compute_kernel="fused")
