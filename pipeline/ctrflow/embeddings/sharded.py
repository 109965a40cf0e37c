"""Tables spread over ranks by TorchRec. Each rank allocates its own slices alone."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch import Tensor, distributed
from torch.distributed import ProcessGroup
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor
from torchrec.distributed import sharding_plan
from torchrec.distributed.embedding_types import KJTList
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv

from ctrflow.artifacts.chunks import Region, Shard
from ctrflow.embeddings import distinct_ids, torch_update
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.distinct_ids import DistinctIds, repeat_rows
from ctrflow.embeddings.groups import TableGroup
from ctrflow.embeddings.interface import LookedUp, TensorShard
from ctrflow.embeddings.joint import JointLookup
from ctrflow.embeddings.placement import PlacedTable
from ctrflow.embeddings.rules import EPSILON, state_width
from ctrflow.models.settings import Optimizer
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array

_FUSED = {
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
    "rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
}
_KEYS_PER_TABLE = 3  # on average. More would leave fewer empty bags, and cost more Python
_STEPS_PER_EXCHANGE = 8  # of ids. On a CPU, most of its cost does not depend on their number


class _Request(NamedTuple):
    batch: Batch
    ids: list[DistinctIds]  # for each group
    received: KJTList  # what all ranks want of this one's tables


class ShardedTables(JointLookup):
    """TorchRec fetches a batch's distinct rows, and this rank repeats and pools them.

    Each id is a bag of one. TorchRec wants equally many bags under each key, so a table with many
    distinct ids in the sample has several keys, and empty bags fill up the rest.
    Gradients are averaged over the ranks.
    """

    def __init__(
        self,
        spec: ModelSpec,
        placed: dict[str, PlacedTable],
        device: Device,
        optimizer: Optimizer,
        group: ProcessGroup,
        sample: Batch,
    ) -> None:
        """`sample` is like a rank's share of a batch, and the same on all ranks."""
        super().__init__(spec, device, [])
        distinct_ids.load()
        self._spec, self._optimizer = spec, optimizer
        self._placed, self._rank, self._group = placed, group.rank(), group
        # Users' names may hold dots, which torch's module names cannot.
        self._names = {table: f"t{at}" for at, table in enumerate(placed)}
        counts = [DistinctIds.of(own, sample).counts for own in self._groups]
        stride = max(sum(own.sum() for own in counts) // (_KEYS_PER_TABLE * len(placed)), 1)
        self._key_counts = [np.maximum(-(-own // stride), 1) for own in counts]
        self._keys = {
            table: [f"{self._names[table]}_{at}" for at in range(count)]
            for own, key_counts in zip(self._groups, self._key_counts, strict=True)
            for table, count in zip(own.tables, key_counts, strict=True)
        }
        self._module = self._shard(group)
        self._rate, self._step = 0.0, 0
        self._ahead: _Request | None = None
        self._replicas = {
            table: self._replica(table) for table in placed if placed[table].kind == "replicated"
        }
        self._shards = [shard for table in placed for shard in self._local_shards(table)]

    def prefetched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        while several := list(islice(batches, _STEPS_PER_EXCHANGE)):
            for request in self._requests(several):
                self._ahead = request
                yield request.batch

    def lookup(self, batch: Batch) -> LookedUp:
        if not (request := self._ahead) or request.batch is not batch:
            (request,) = self._requests([batch])
        context = self._module.create_context()
        context.sharding_contexts = [None] * len(request.received)  # all ranks have equal strides
        fetched = self._module.compute_and_output_dist(context, request.received).wait()
        gathered = []
        for group, ids, keys in zip(self._groups, request.ids, self._key_counts, strict=True):
            block, columns = self._block(fetched, group)
            own_keys, bags = np.divmod(ids.slots(keys, len(block)), len(block))
            places = (bags * len(columns) + columns[own_keys]).take(ids.places)
            gathered.append(repeat_rows(block.view(-1, group.width), self._device.put(places)))
        return self._arranged(gathered, self._device.put_all(self._pooling_inputs(batch)), batch)

    def _requests(self, batches: list[Batch]) -> list[_Request]:
        """Sends the ids of several steps as one batch, and cuts up what arrives."""
        ids = [[DistinctIds.of(group, batch) for group in self._groups] for batch in batches]
        keys = np.concatenate(self._key_counts)
        counts = np.array([np.concatenate([own.counts for own in step]) for step in ids])
        most = torch.tensor((-(-counts // keys)).max(), device=self._device.where)
        distributed.all_reduce(most, distributed.ReduceOp.MAX, self._group)
        stride = int(most)
        bags = np.stack([self._bags(step, stride) for step in ids], 1)  # [keys, steps, stride]
        is_filled = bags >= 0
        features = KeyedJaggedTensor(
            keys=[key for own in self._keys.values() for key in own],
            values=self._device.put(bags[is_filled]),
            lengths=self._device.put(is_filled.astype(np.int32).reshape(-1)),
            stride=len(batches) * stride,
            length_per_key=is_filled.sum((1, 2)).tolist(),
        )
        received = self._module.input_dist(self._module.create_context(), features).wait().wait()
        by_step = zip(*(_by_step(own, len(batches), stride) for own in received), strict=True)
        return list(map(_Request, batches, ids, (KJTList(list(own)) for own in by_step)))

    def _bags(self, ids: list[DistinctIds], stride: int) -> Array:
        """[keys, stride]: each bag's id, or -1."""
        by_group = [np.full((keys.sum(), stride), -1, np.int64) for keys in self._key_counts]
        for bags, own, keys in zip(by_group, ids, self._key_counts, strict=True):
            bags.put(own.slots(keys, stride), own.ids)
        return np.concatenate(by_group)

    def _block(self, fetched: KeyedTensor, group: TableGroup) -> tuple[Tensor, Array]:
        """A group's keys side by side, and the place of each."""
        keys = [key for table in group.tables for key in self._keys[table]]
        if len(self._groups) == 1 and fetched.values().shape[1] == len(keys) * group.width:
            places = {key: at for at, key in enumerate(fetched.keys())}
            return fetched.values(), np.array([places[key] for key in keys])
        by_key = fetched.to_dict()
        return torch.cat([by_key[key][:, : group.width] for key in keys], 1), np.arange(len(keys))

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
                feature_names=self._keys[table],
            )
            for table, shape in self._spec.tables.items()
        ]
        module = EmbeddingBagCollection(tables, device=torch.device("meta"))
        # The loader has checked the ids.
        sharder = EmbeddingBagCollectionSharder(
            fused_params={
                "optimizer": _FUSED[self._optimizer],
                "eps": EPSILON,
                "bounds_check_mode": BoundsCheckMode.NONE,
            }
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


def _by_step(features: KeyedJaggedTensor, steps: int, stride: int) -> Iterator[KeyedJaggedTensor]:
    """Under each key, each rank's bags come step by step. No bag has more than one id."""
    lengths = features.lengths().view(len(features.lengths()) // (steps * stride), steps, stride)
    ids = features.values().new_empty(lengths.shape).masked_scatter_(lengths > 0, features.values())
    for own, own_ids in zip(lengths.unbind(1), ids.unbind(1), strict=True):
        yield KeyedJaggedTensor(
            keys=features.keys(),
            values=own_ids.masked_select(own > 0),
            lengths=own.reshape(-1),
            stride=features.stride() // steps,
        )


def _as_torchrec(placed: PlacedTable) -> Any:
    ranks = [piece.rank for piece in placed.slices]
    if placed.kind == "replicated":
        return sharding_plan.data_parallel()
    if placed.kind == "row_wise":
        return sharding_plan.row_wise(compute_kernel="fused")
    if placed.kind == "column_wise":
        return sharding_plan.column_wise(ranks, compute_kernel="fused")
    return sharding_plan.table_wise(ranks[0], compute_kernel="fused")
