"""Rows with their optimizer state, and the rules that update them.

A step goes to the variables' handles. Under a strategy that is the replica's own copy, which all
replicas then change alike. Changes are added, so asynchronous workers never undo each other's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ctrflow.artifacts.chunks import Part, Region
from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON, state_width
from ctrflow.models.settings import Optimizer
from ctrflow.transform.texts import Array

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


class Rate(NamedTuple):
    value: Any
    first_share: Any  # Adam's 1 - beta^step, which float32 would get wrong
    second_share: Any

    @classmethod
    def at(cls, value: float, step: int) -> "Rate":
        return cls(*(np.array(n, np.float32) for n in (value, 1 - BETA1**step, 1 - BETA2**step)))


class RowStore:
    def __init__(
        self, rows: int, width: int, optimizer: Optimizer, device: str, compiled: Compile
    ) -> None:
        """`device` names a parameter server, which then does the updates, or is empty."""
        widths: dict[Part, int] = {"weight": width, "state": state_width(optimizer, width)}
        self.widths, self._device = widths, device
        self._rule = compiled(partial(_changes, optimizer))
        with tf.device(device):
            self.variables: dict[Part, tf.Variable] = {
                part: tf.Variable(partial(tf.zeros, [rows, columns]), trainable=False)
                for part, columns in widths.items()
                if columns
            }

    def gather(self, rows: tf.Tensor | None = None, part: Part = "weight") -> tf.Tensor:
        """All rows by default."""
        variable = self.variables[part]
        with tf.device(self._device):
            if rows is None:
                values = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)
                return tf.ensure_shape(values, variable.shape)
            values = tf.raw_ops.ResourceGather(
                resource=variable.handle, indices=rows, dtype=tf.float32
            )
            return tf.ensure_shape(values, [None, self.widths[part]])

    def update(self, rows: tf.Tensor | None, gradients: tf.Tensor, rate: Rate) -> None:
        with tf.device(self._device):
            state = self.gather(rows, "state") if self.widths["state"] else None
            for part, change in self._rule(gradients, state, rate).items():
                self.add(rows, change, part)

    def add(self, rows: tf.Tensor | None, change: tf.Tensor, part: Part = "weight") -> None:
        handle = self.variables[part].handle
        if rows is None:
            tf.raw_ops.AssignAddVariableOp(resource=handle, value=change)
        else:
            tf.raw_ops.ResourceScatterAdd(resource=handle, indices=rows, updates=change)

    def read(self, part: Part, rows: range) -> Array:
        with tf.device((variable := self._copies(part)[0]).device):
            return np.asarray(variable.sparse_read(np.arange(rows.start, rows.stop)))

    def write(self, part: Part, start: int, values: Array) -> None:
        rows = np.arange(start, start + len(values))
        for variable in self._copies(part):
            with tf.device(variable.device):
                tf.raw_ops.ResourceScatterUpdate(
                    resource=variable.handle, indices=rows, updates=values
                )

    def _copies(self, part: Part) -> Any:
        return getattr(self.variables[part], "values", [self.variables[part]])


@dataclass(frozen=True)
class StoreShard:
    region: Region
    store: RowStore
    start: int  # of the region, in the store
    is_copy: bool = False

    def width(self, part: Part) -> int:
        return self.store.widths[part]

    def read(self, part: Part, rows: range) -> Array:
        return self.store.read(part, range(self._place(rows.start), self._place(rows.stop)))

    def write(self, part: Part, rows: range, values: Array) -> None:
        self.store.write(part, self._place(rows.start), values)

    def _place(self, row: int) -> int:
        return self.start + row - self.region.rows.start


def _changes(
    optimizer: Optimizer, gradients: tf.Tensor, state: tf.Tensor | None, rate: Rate
) -> dict[Part, tf.Tensor]:
    """What to add to distinct rows, and to their state."""
    if state is None:
        return {"weight": -rate.value * gradients}
    squares = tf.square(gradients)
    if optimizer == "adam":
        first, second = tf.split(state, 2, 1)
        moves = [(1 - BETA1) * (gradients - first), (1 - BETA2) * (squares - second)]
        deviation = tf.sqrt((second + moves[1]) / rate.second_share) + EPSILON
        direction = (first + moves[0]) / deviation
        return {"weight": -rate.value / rate.first_share * direction, "state": tf.concat(moves, 1)}
    if optimizer == "rowwise_adagrad":
        squares = tf.reduce_mean(squares, 1, keepdims=True)
    deviation = tf.sqrt(state + squares) + EPSILON
    return {"weight": -rate.value * gradients / deviation, "state": squares}
