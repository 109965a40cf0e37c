"""Where an item was shown. Training gives each slot an effect on every task's output."""

from collections.abc import Mapping, Sequence

import numpy as np

from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

SLOTS = 96  # 0 is for a missing position
EXACT_SLOTS, _PER_DOUBLING = 32, 4

Effects = Mapping[str, Sequence[float]]  # by task and slot, against the output that is served


def slots_of(positions: Array) -> Array:
    """The first positions have a slot each. Later ones are rare and alike, so they share."""
    doublings = np.log2(np.maximum(positions, EXACT_SLOTS) / EXACT_SLOTS)
    slots = 1 + np.minimum(positions, EXACT_SLOTS) + np.floor(_PER_DOUBLING * doublings)
    narrowed: Array = np.nan_to_num(np.minimum(slots, SLOTS - 1)).astype(np.int32)
    return narrowed


def at_positions(
    tasks: Sequence[TaskSpec], served: Mapping[str, Array], effects: Effects, slots: Array
) -> dict[str, Array]:
    """From the served scores to those that the model expects where the items were shown."""
    moved: dict[str, Array] = {}
    for task in tasks:
        scores = served[task.name].astype(np.float64)
        if task.given:
            scores /= np.maximum(served[task.given], np.finfo(np.float32).tiny)
        scores = task.shifted(scores, np.asarray(effects[task.name])[slots])
        moved[task.name] = (scores * moved[task.given] if task.given else scores).astype(np.float32)
    return moved
