"""A TensorFlow model in training, seen from the host: batches in, weights out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
import tensorflow as tf

from ctrflow import keyed
from ctrflow.artifacts.chunks import Shard
from ctrflow.schema.batch import Batch
from ctrflow.training.job import USUAL_UNREAD_STEPS, TrainingJob
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.tensorflow.kernel import layers_kernel
from ctrflow.training.tensorflow.lookups import LookupIndices, StoreGroup, groups_held
from ctrflow.training.tensorflow.step_graphs import Collectives, Feed, Rows, StepGraphs
from ctrflow.training.tensorflow.stores import Rate
from ctrflow.transform.texts import Array


class TensorFlowLearner:
    """In one process. The other ways to run extend it."""

    unread_steps = USUAL_UNREAD_STEPS
    shares = 1  # into which the loader cuts a batch
    replicas = 1  # among which what it gives this process is divided
    first_replica = 0  # of those, among all processes'
    holders: Sequence[int] = (0,)  # the plan's ranks whose slices this process reaches
    devices: Sequence[str] = ("",)  # of each holder

    def __init__(self, job: TrainingJob, plan: MemoryPlan, label_mean: float) -> None:
        self.job, self.plan, self._xla = job, plan, job.config.xla or job.config.engine == "tpu"
        self.groups: list[StoreGroup] = groups_held(job.spec, plan.tables, self.holders)
        kernel = layers_kernel(job, plan)
        self.model = StepGraphs(
            job, self.groups, self.collectives(), self.devices, xla=self._xla, kernel=kernel
        )
        self.load_dense(self.model.layers.layout.first_weights(job.seed, label_mean), {})
        self._train, self._score = map(self.graph, (self.model.train, self.model.score))
        self._scored_rows = 0

    def collectives(self) -> Collectives:
        return Collectives(self.groups)

    def graph(self, function: Callable[[Feed], Any]) -> Callable[[list[Feed]], Any]:
        """From a step to a call that runs it on this process's feeds."""
        traced = TracedOnce(function)
        return lambda feeds: traced.for_feed(feeds[0])(feeds[0])

    def lookups(self, batch: Batch) -> dict[int, tuple[LookupIndices, ...]]:
        """For each replica that this process feeds."""
        by_group = [group.lookups(batch, self.replicas, pad=self._xla) for group in self.groups]
        return {at: tuple(own[at] for own in by_group) for at in range(self.replicas)}

    def prefetched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches

    def step(self, batch: Batch, step: int) -> SupportsFloat:
        usual_rows = math.ceil(self.plan.batch_rows / self.shares)
        loss: SupportsFloat = self._train(self._feeds(batch, usual_rows, step))[0]
        return loss

    def score(self, batch: Batch) -> Array:
        self._scored_rows = max(self._scored_rows, len(batch))
        return np.asarray(self._score(self._feeds(batch, self._scored_rows, 1)))[: len(batch)]

    def choose(self, validation_loss: Callable[[], float]) -> None:
        """DLRM has nothing to choose."""

    def shards(self) -> list[Shard]:
        return [shard for tables in self.model.tables for shard in tables.shards()]

    def dense_weights(self) -> Mapping[str, Array]:
        return self.model.layers.weights()

    def dense_state(self) -> Mapping[str, Array]:
        return self.model.layers.state()

    def load_dense(self, weights: Mapping[str, Array], state: Mapping[str, Array]) -> None:
        self.model.layers.load(weights, state)

    def _feeds(self, batch: Batch, usual_rows: int, step: int) -> list[Feed]:
        """A short batch is padded to equal shares; under XLA, to the usual shape."""
        spec, settings, count = self.job.spec, self.job.settings, batch.real_rows
        each = math.ceil((usual_rows if self._xla else len(batch)) / self.replicas)
        batch = batch.padded(each * self.replicas)
        targets, weights = spec.tasks[0].supervision(batch)
        weights = np.ones(len(batch), np.float32) if weights is None else weights
        present = (np.arange(len(batch)) < count).astype(np.float32)[:, None]
        rates = [
            Rate.at(rate * settings.rate_factor(step), settings.earlier_steps + step)
            for rate in (settings.learning_rate, settings.table_learning_rate)
        ]
        feeds = []
        for replica, lookups in self.lookups(batch).items():
            own = slice(replica * each, (replica + 1) * each)
            key = keyed.key(self.job.seed, "step", step, self.first_replica + replica)
            seed = np.array(divmod(key >> 4, 1 << 30), np.int32)
            rows = Rows(batch.dense[own], targets[own], weights[own], present[own], seed)
            feeds.append(Feed(rows, lookups, *rates))
        return feeds


class TracedOnce:
    """A step whose graph takes any number of rows and ids."""

    def __init__(self, function: Callable[[Feed], Any]) -> None:
        self._function, self._traced = function, None

    def for_feed(self, feed: Feed) -> Any:
        if self._traced is None:
            signature = tf.nest.map_structure(_with_any_length, feed)
            self._traced = tf.function(self._function, input_signature=[signature], autograph=False)
        return self._traced


def _with_any_length(values: Array) -> tf.TensorSpec:
    return tf.TensorSpec([None, *values.shape[1:]] if values.ndim else [], values.dtype)
