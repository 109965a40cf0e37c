"""Hybrid-parallel training on Horovod: each rank owns some tables, and has a copy of the layers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from ctrflow.schema.batch import Batch
from ctrflow.training.job import TrainingJob
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.tensorflow.devices import choose_device
from ctrflow.training.tensorflow.horovod_group import HorovodProcessGroup
from ctrflow.training.tensorflow.learner import TensorFlowLearner
from ctrflow.training.tensorflow.lookups import LookupIndices, StoreGroup, groups_held
from ctrflow.training.tensorflow.network import side_by_side
from ctrflow.training.tensorflow.rank import Engine
from ctrflow.training.tensorflow.step_graphs import Collectives, Feed
from ctrflow.transform.bags import Bags
from ctrflow.transform.texts import Array


class HybridParallel(Engine):
    """Horovod has been initialised."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job, choose_device(job.config.device, hvd.local_rank(), hvd.local_size()))
        self.process_group = self._ranks = HorovodProcessGroup(
            whole_batches=job.config.sharding.input == "model_parallel"
        )
        self.workers = self.process_group.size
        self.description += f" and {self.workers} Horovod rank(s)"

    def learner(self, plan: MemoryPlan, label_mean: float) -> TensorFlowLearner:
        return _RankLearner(self.job, plan, label_mean, self._ranks)


class _Ranks(Collectives):
    """Exchanges are named, since they are matched by name and the ranks' graphs differ."""

    def __init__(self, by_rank: list[list[StoreGroup]], rank: int) -> None:
        super().__init__([group for groups in by_rank for group in groups])
        self._columns = [sum(g.width * len(g.pieces) for g in groups) for groups in by_rank]
        self._own, self._ranks = self._columns[rank], len(by_rank)

    def to_rows(self, held: tf.Tensor) -> tf.Tensor:
        # Without tables, a rank has only its own rows to tell their number by.
        each = tf.shape(held)[0] // (self._ranks if self._own else 1)
        sent = tf.fill([self._ranks], each * self._own)
        values, _ = hvd.alltoall(tf.reshape(held, [-1]), sent, name="vectors")
        parts = tf.split(values, each * tf.constant(self._columns), num=self._ranks)
        return side_by_side(
            [tf.reshape(p, [each, n]) for p, n in zip(parts, self._columns, strict=True)]
        )

    def to_tables(self, gradients: tf.Tensor) -> tf.Tensor:
        each, parts = tf.shape(gradients)[0], tf.split(gradients, self._columns, 1)
        sent = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
        values, _ = hvd.alltoall(sent, each * tf.constant(self._columns), name="vector_gradients")
        if not self._own:  # a shape known to be empty would let TensorFlow drop the exchange
            return tf.reshape(values, [1, -1])
        return tf.reshape(values, [each * self._ranks, self._own]) / self._ranks

    def average_layers(self, changes: tf.Tensor) -> tf.Tensor:
        return hvd.allreduce(changes, op=hvd.Average, name="layer_gradients")


class _RankLearner(TensorFlowLearner):
    def __init__(
        self, job: TrainingJob, plan: MemoryPlan, label_mean: float, group: HorovodProcessGroup
    ) -> None:
        self._group, self.holders, self.shares = group, [group.rank], group.shares
        self.replicas, self.first_replica = group.size // group.shares, group.rank % group.shares
        self._by_rank = [groups_held(job.spec, plan.tables, [rank]) for rank in range(group.size)]
        super().__init__(job, plan, label_mean)
        hvd.broadcast_variables([self.model.layers.stores[0].variables["weight"]], root_rank=0)

    def collectives(self) -> Collectives:
        return _Ranks(self._by_rank, self._group.rank)

    def graph(self, function: Callable[[Feed], Any]) -> Callable[[list[Feed]], Any]:
        run = super().graph(function)
        if function == self.model.train or self.shares > 1:
            return run
        return lambda feeds: self._group.concatenate(np.asarray(run(feeds)), "scores")

    def lookups(self, batch: Batch) -> dict[int, tuple[LookupIndices, ...]]:
        if self.shares > 1:
            batch = Batch.concatenate(self._exchange_ids(batch))
        own_lookups = (group.lookups(batch, pad=self.job.config.xla)[0] for group in self.groups)
        return {self._group.rank - self.first_replica: tuple(own_lookups)}

    def _exchange_ids(self, own: Batch) -> list[Batch]:
        """From this rank's rows to every rank's, with the ids of this rank's tables alone."""
        packed = [_pack(own, groups) for groups in self._by_rank]
        return [_unpack(part, own, self.groups) for part in self._group.all_to_all(packed, "ids")]


def _pack(batch: Batch, groups: list[StoreGroup]) -> Array:
    parts = [np.empty(0, np.int64)]
    for group in groups:
        parts.append(batch.ids[:, group.singles].ravel())
        for bags in (batch.bags[at - batch.ids.shape[1]] for at in group.bags):
            parts += [bags.offsets, bags.ids]
    return np.concatenate(parts)


def _unpack(values: Array, like: Batch, groups: list[StoreGroup]) -> Batch:
    rows, ids = len(like), np.zeros_like(like.ids)
    names = [name for name, own in like.inputs.items() if isinstance(own, Bags)]
    bags = [Bags(values[:0], np.zeros(rows + 1, np.int64))] * len(names)
    for group in groups:
        singles, values = np.split(values, [rows * len(group.singles)])
        ids[:, group.singles] = singles.reshape(rows, -1)
        for at in group.bags:
            offsets, items, values = np.split(values, [rows + 1, rows + 1 + values[rows]])
            bags[at - ids.shape[1]] = Bags(items, offsets)
    return replace(like, inputs=like.inputs | {"ids": ids} | dict(zip(names, bags, strict=True)))
