"""The dense layers' variables: all their numbers end to end, in equal parts on the holders."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ctrflow.artifacts.chunks import Part
from ctrflow.models.settings import Optimizer
from ctrflow.training.tensorflow.layer_shapes import LayerShapes, Shapes, flatten, sizes, unflatten
from ctrflow.training.tensorflow.stores import Compile, Rate, RowStore
from ctrflow.transform.texts import Array


class Layers:
    def __init__(
        self, layout: LayerShapes, optimizer: Optimizer, devices: Sequence[str], compiled: Compile
    ) -> None:
        self.layout, devices = layout, devices[: layout.size]
        self._sizes = [len(range(at, layout.size, len(devices))) for at in range(len(devices))]
        rule: Optimizer = "adagrad" if optimizer == "rowwise_adagrad" else optimizer
        self.stores = [
            RowStore(1, size, rule, device, compiled)
            for size, device in zip(self._sizes, devices, strict=True)
        ]
        self._statistics = None
        if layout.statistics:
            self._statistics = RowStore(
                1, sum(sizes(layout.statistics)), "sgd", devices[0], compiled
            )

    def values(self) -> tf.Tensor:
        """[1, numbers]: the parameters, then batch norm's statistics."""
        stores = filter(None, [*self.stores, self._statistics])
        return tf.concat([store.gather() for store in stores], 1)

    def named(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        shapes: Shapes = self.layout.parameters | self.layout.statistics
        parts = tf.split(values, sizes(shapes), 1)
        return {name: tf.reshape(p, shapes[name]) for name, p in zip(shapes, parts, strict=True)}

    def update(self, changes: tf.Tensor, rate: Rate) -> None:
        """`changes` has the parameters' gradients, then what to add to the statistics."""
        *gradients, moves = tf.split(changes, [*self._sizes, -1], 1)
        for store, own in zip(self.stores, gradients, strict=True):
            store.update(None, own, rate)
        if self._statistics:
            self._statistics.add(None, moves)

    def weights(self) -> dict[str, Array]:
        stores = filter(None, [*self.stores, self._statistics])
        values = np.concatenate([_row(store, "weight") for store in stores])
        return unflatten(values, self.layout.parameters | self.layout.statistics)

    def state(self) -> dict[str, Array]:
        """[numbers for each parameter, parameters], however many holders there are."""
        if not self.stores[0].widths["state"]:
            return {}
        parts = [_row(s, "state").reshape(-1, s.widths["weight"]) for s in self.stores]
        return {"layers": np.concatenate(parts, axis=1)}

    def load(self, weights: Mapping[str, Array], state: Mapping[str, Array]) -> None:
        loaded: dict[Part, Array] = {"weight": flatten(weights, self.layout.parameters)[None]}
        if state:
            loaded["state"] = state["layers"]
        for part, values in loaded.items():
            for store, own in zip(
                self.stores, np.split(values, np.cumsum(self._sizes), 1), strict=False
            ):
                store.write(part, 0, own.reshape(1, -1))
        if self._statistics:
            self._statistics.write("weight", 0, flatten(weights, self.layout.statistics)[None])


def _row(store: RowStore, part: Part) -> Array:
    return store.read(part, range(1)).ravel()
