"""DLRM as a function of its weights. It computes what `architectures/dlrm.py` does."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from ctrflow.training.tensorflow.layer_shapes import LayerShapes, Linear

_NORM_MOMENTUM, _NORM_EPSILON = 0.1, 1e-5  # torch's


@dataclass(frozen=True)
class Training:
    present: tf.Tensor  # [rows, 1]: 0 for a row that only pads the batch
    seed: tf.Tensor  # [2]
    in_bfloat16: bool
    changes: dict[str, tf.Tensor] = field(default_factory=dict)  # to batch norm's statistics


@dataclass(frozen=True)
class DlrmGraph:
    layout: LayerShapes
    weights: Mapping[str, tf.Tensor]
    training: Training | None = None

    def scores(self, dense: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        return self.layout.spec.tasks[0].scores(self.outputs(dense, vectors), tf)

    def outputs(self, dense: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """From [rows, dense columns] and [rows, sum of widths] to [rows]."""
        bottom = self._normalise(self.layout.input_norm, dense)
        for layer in self.layout.bottom:
            bottom = tf.nn.relu(self._linear(layer, bottom))
        hidden = side_by_side([self._interact(bottom, vectors), bottom])
        for at, layer in enumerate(self.layout.top):
            hidden = tf.nn.relu(self._linear(layer, hidden))
            hidden = self._drop_out(at, self._normalise(layer.norm, hidden))
        return tf.reshape(self._linear(self.layout.output, hidden), [-1])

    def _interact(self, bottom: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        spec, count = self.layout.spec, self.layout.vectors
        if self.layout.settings.interaction == "concat":
            return vectors
        width = spec.vector_widths[0]
        if self.layout.settings.interaction == "sum":
            return tf.reduce_sum(tf.reshape(vectors, [-1, len(spec.vector_widths), width]), 1)
        stacked = tf.reshape(side_by_side([bottom, vectors]), [-1, count, width])
        rows, columns = np.tril_indices(count, -1)

        def pairs(stacked: tf.Tensor) -> tf.Tensor:
            products = tf.reshape(self._multiply(stacked, stacked), [-1, count * count])
            return tf.gather(products, rows * count + columns, axis=1)

        def gradient(by_pair: tf.Tensor) -> tf.Tensor:
            """One gather and one product, where TensorFlow's own has a scatter and two."""
            places = np.full((count, count), len(rows))
            places[rows, columns] = places[columns, rows] = np.arange(len(rows))
            symmetric = tf.gather(tf.pad(by_pair, [[0, 0], [0, 1]]), places, axis=1)
            return self._multiply(symmetric, stacked, transpose=False)

        if not self.training:
            return pairs(stacked)
        return tf.custom_gradient(lambda own: (pairs(own), gradient))(stacked)

    def _linear(self, layer: Linear, inputs: tf.Tensor) -> tf.Tensor:
        products = self._multiply(inputs, self.weights[f"{layer.name}.weight"])
        return tf.nn.bias_add(products, self.weights[f"{layer.name}.bias"])

    def _multiply(self, left: tf.Tensor, right: tf.Tensor, *, transpose: bool = True) -> tf.Tensor:
        if self.training and self.training.in_bfloat16:
            left, right = tf.cast(left, tf.bfloat16), tf.cast(right, tf.bfloat16)
        return tf.cast(tf.matmul(left, right, transpose_b=transpose), tf.float32)

    def _normalise(self, name: str | None, inputs: tf.Tensor) -> tf.Tensor:
        if name is None:
            return inputs
        mean, variance = (self.weights[f"{name}.running_{key}"] for key in ("mean", "var"))
        if self.training:
            present = self.training.present
            rows = tf.maximum(tf.reduce_sum(present), 1.0)
            own_mean = tf.reduce_sum(inputs * present, 0) / rows
            squares = tf.reduce_sum(tf.square(inputs - own_mean) * present, 0)
            counts = tf.cast(rows > 1, tf.float32)  # one row has no variance
            step, unbiased = _NORM_MOMENTUM * counts, squares / tf.maximum(rows - 1, 1.0)
            self.training.changes[f"{name}.running_mean"] = step * (own_mean - mean)
            self.training.changes[f"{name}.running_var"] = step * (unbiased - variance)
            self.training.changes[f"{name}.num_batches_tracked"] = counts
            mean = tf.where(rows > 1, own_mean, mean)
            variance = tf.where(rows > 1, squares / rows, variance)
        scale = self.weights[f"{name}.weight"] * tf.math.rsqrt(variance + _NORM_EPSILON)
        return (inputs - mean) * scale + self.weights[f"{name}.bias"]

    def _drop_out(self, layer: int, inputs: tf.Tensor) -> tf.Tensor:
        share = self.layout.settings.dropout
        if not share or not self.training:
            return inputs
        return tf.nn.experimental.stateless_dropout(inputs, share, self.training.seed + layer)


def side_by_side(parts: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([part for part in parts if part.shape[1]] or parts[:1], 1)
