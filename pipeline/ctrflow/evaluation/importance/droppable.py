"""The columns that could be dropped. Rows too few to tell are no evidence for that."""

from collections.abc import Collection, Mapping

import numpy as np

from ctrflow.evaluation.importance.columns import Columns
from ctrflow.evaluation.importance.rises import Rises, Trial
from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags

_SHARE_OF_GAIN = 0.01  # that a column may be worth at most
_SHARE_TOGETHER = 0.02
_SHARE_OF_LOSS = 0.001  # the same, for a further task on which the model gains next to nothing
_LEAST_ROWS, _LEAST_UNUSUAL_ROWS = 200, 30
JOINT_TRIALS = 3


def droppable(
    columns: Columns,
    rises: Mapping[str, Rises],
    trial: Trial,
    valid: Batch,
    train: Batch,
    kept: Collection[str],
) -> list[str]:
    """The least important first. They could go all at once."""
    if trial.rows < _LEAST_ROWS or not trial.gain(0).low > 0:
        return []
    limits = [
        max(_SHARE_OF_GAIN * trial.gain(at).mean, _SHARE_OF_LOSS * trial.loss(at) if at else 0)
        for at in range(len(next(iter(rises.values()))))
    ]

    def is_small(own: Rises, factor: float = 1) -> bool:
        return all(rise.high <= factor * limit for rise, limit in zip(own, limits, strict=True))

    def was_tried(name: str) -> bool:
        """Shuffling tells nothing about a feature that hardly varies here, or in training.

        The latter may be a new column, or a counter on the first day, which the next model needs.
        """
        counts = [
            (_unusual_rows(valid, own), _unusual_rows(train, own)) for own in columns.features[name]
        ]
        return all(min(own) >= _LEAST_UNUSUAL_ROWS or not any(own) for own in counts)

    names = [name for name, own in rises.items() if name not in kept and is_small(own)]
    names = sorted(filter(was_tried, names), key=lambda name: rises[name][0].high)
    # Two copies of one signal each cover for the other, so all are shuffled together too.
    for _ in range(JOINT_TRIALS):
        if not (names := _unneeded(names, columns)):
            break
        features = {own for name in names for own in columns.features[name]}
        if is_small(next(trial.rises([features])), _SHARE_TOGETHER / _SHARE_OF_GAIN):
            return names
        names = names[: len(names) // 2]
    return []


def _unneeded(names: list[str], columns: Columns) -> list[str]:
    """Those that no column which stays depends on."""
    dropped = set(names)
    left = [name for name in names if columns.users.get(name, set()) <= dropped]
    return left if left == names else _unneeded(left, columns)


def _unusual_rows(rows: Batch, feature: str) -> int:
    """Those without the feature's most frequent value."""
    if isinstance(values := rows[feature], Bags):
        numbers = np.add.reduceat(values.ids, values.offsets[:-1])
    else:
        numbers = np.asarray(values).reshape(len(rows), -1).sum(1)
    return len(rows) - int(np.unique(numbers, return_counts=True)[1].max())
