"""A training step and a scoring step, as graphs. Every way to run uses these two."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ctrflow.training.job import TrainingJob
from ctrflow.training.tensorflow.kernel import Kernel
from ctrflow.training.tensorflow.layer_shapes import LayerShapes
from ctrflow.training.tensorflow.layers import Layers
from ctrflow.training.tensorflow.lookups import LookupIndices, StoreGroup, VectorSlice
from ctrflow.training.tensorflow.network import DlrmGraph, Training, side_by_side
from ctrflow.training.tensorflow.stores import Rate
from ctrflow.training.tensorflow.tables import TableVariables


class Rows(NamedTuple):
    """A replica's share of a batch."""

    dense: Any
    targets: Any
    weights: Any
    present: Any
    seed: Any


class Feed(NamedTuple):
    rows: Rows
    lookups: tuple[LookupIndices, ...]  # for each group
    layer_rate: Rate
    table_rate: Rate


class Collectives:
    """What passes between the replicas of a step. This is the case of one."""

    def __init__(self, groups: Sequence[StoreGroup]) -> None:
        self.pieces: list[VectorSlice] = [piece for group in groups for piece in group.pieces]

    def to_rows(self, held: tf.Tensor) -> tf.Tensor:
        """From the vectors that this replica looked up, to `pieces` for its own rows."""
        return held

    def to_tables(self, gradients: tf.Tensor) -> tf.Tensor:
        """The way back."""
        return gradients

    def average_layers(self, changes: tf.Tensor) -> tf.Tensor:
        return changes

    def average_rows(self, gradients: tf.Tensor) -> tf.Tensor:
        return gradients


class StepGraphs:
    def __init__(
        self,
        job: TrainingJob,
        groups: Sequence[StoreGroup],
        collectives: Collectives,
        devices: Sequence[str],
        *,
        xla: bool,
        kernel: Kernel | None,
    ) -> None:
        """XLA gets all but the exchanges and the variables' reads and writes."""

        def compiled(function: Callable[..., Any]) -> Any:
            return tf.function(function, jit_compile=True, autograph=False) if xla else function

        self._settings, self._collectives = job.settings, collectives
        self._layout = LayerShapes(job.spec)
        self.layers = Layers(self._layout, job.settings.optimizer, devices, compiled)
        self.tables = [
            TableVariables(g, job.settings.table_optimizer, devices, compiled) for g in groups
        ]
        self._kernel = kernel
        self._backward, self._forward = compiled(self._gradients), compiled(self._scores)

    def train(self, feed: Feed) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the loss, and a number that keeps the last exchange in a graph without tables."""
        vectors = self._vectors(feed)
        loss, changes, gradients = self._backward(self.layers.values(), vectors, feed.rows)
        gradients = self._collectives.to_tables(gradients)
        self.layers.update(self._collectives.average_layers(changes), feed.layer_rate)
        parts = tf.split(gradients, [t.columns for t in self.tables], 1) if self.tables else []
        for tables, lookup, own in zip(self.tables, feed.lookups, parts, strict=True):
            by_row = self._collectives.average_rows(tables.row_gradients(own, lookup))
            tables.update(lookup, by_row, feed.table_rate)
        return loss, tf.reduce_sum(gradients[:1, :1])

    def score(self, feed: Feed) -> tf.Tensor:
        return self._forward(self.layers.values(), self._vectors(feed), feed.rows.dense)

    def _vectors(self, feed: Feed) -> tf.Tensor:
        pairs = zip(self.tables, feed.lookups, strict=True)
        held = [tables.vectors(lookup) for tables, lookup in pairs]
        return self._collectives.to_rows(side_by_side(held or [feed.rows.dense[:, :0]]))

    def _scores(self, values: tf.Tensor, vectors: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
        network = DlrmGraph(self._layout, self.layers.named(values))
        return network.scores(dense, self._in_order(vectors))

    def _gradients(
        self, values: tf.Tensor, vectors: tf.Tensor, rows: Rows
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        if self._kernel:
            inputs = values[0], rows.dense, vectors, rows.targets, rows.weights
            loss, by_values, by_vectors = self._kernel(*inputs)
            by_vectors.set_shape(vectors.shape)
            return loss, tf.reshape(by_values, values.shape), by_vectors
        training = Training(rows.present, rows.seed, self._settings.precision == "bf16")
        weights = self.layers.named(values)
        sources = [vectors, *(weights[name] for name in self._layout.parameters)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = DlrmGraph(self._layout, weights, training).outputs(
                rows.dense, self._in_order(vectors)
            )
            losses = self._layout.spec.tasks[0].tensorflow_loss(outputs, rows.targets)
            loss = tf.reduce_mean(losses * rows.weights)
        gradients, *changes = tape.gradient(loss, sources, unconnected_gradients="zero")
        changes += [training.changes[name] for name in self._layout.statistics]
        return loss, tf.concat([tf.reshape(c, [1, -1]) for c in changes], 1), gradients

    def _in_order(self, vectors: tf.Tensor) -> tf.Tensor:
        pieces = self._collectives.pieces
        if pieces == sorted(pieces):
            return vectors
        parts = dict(zip(pieces, tf.split(vectors, [p.width for p in pieces], 1), strict=True))
        return tf.concat([parts[piece] for piece in sorted(pieces)], 1)
