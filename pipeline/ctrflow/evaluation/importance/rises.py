"""The rise in each task's loss when features are shuffled, with its paired standard error."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctrflow.evaluation.importance.shuffling import Shuffle
from ctrflow.evaluation.outcomes import ByTask, placed, scored_by_task
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.sums import errors
from ctrflow.schema.batch import Batch
from ctrflow.schema.positions import Effects
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

_BATCH_ROWS = 4096
_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Estimate":
        """Without rows to tell, the error is infinite."""
        if not (total := float(weights.sum())):
            return cls(0.0, math.inf)
        mean = float((weights * values).sum()) / total
        return cls(mean, math.sqrt(np.square(weights * (values - mean)).sum()) / total)

    @property
    def low(self) -> float:
        return self.mean - _STANDARD_ERRORS * self.error

    @property
    def high(self) -> float:
        return self.mean + _STANDARD_ERRORS * self.error

    @property
    def reach(self) -> float:
        """How far from zero it may be."""
        return max(self.high, -self.low)


Rises = list[Estimate]  # by task


@dataclass(frozen=True)
class Model:
    served: Callable[[Batch], Array]  # [rows, tasks]
    tasks: Sequence[TaskSpec]
    effects: Effects

    def scored(self, rows: Batch) -> ByTask:
        """At the rows' own positions, as models are compared."""
        starts = range(0, len(rows), _BATCH_ROWS)
        scores = [self.served(rows.take(slice(at, at + _BATCH_ROWS))) for at in starts]
        found = scored_by_task(self.tasks, rows, np.concatenate(scores))
        if self.effects and rows.positions is not None:
            return placed(self.tasks, found, self.effects, rows.positions)
        return found


class Trial:
    """Some rows, each shuffled `repeats` times. All columns get the same donors."""

    def __init__(self, model: Model, rows: Batch, shuffle: Shuffle) -> None:
        self._model, self._shuffle, self.rows = model, shuffle, len(rows)
        self._scored = list(model.scored(rows).values())
        pairs = list(zip(model.tasks, self._scored, strict=True))
        self._weights = [own.weights * task.known(own.labels) * 1.0 for task, own in pairs]
        self._losses = [_losses(task, own) for task, own in pairs]

    def loss(self, task: int) -> float:
        return Estimate.of(self._losses[task], self._weights[task]).mean

    def gain(self, task: int) -> Estimate:
        """Of the model, over one that gives every row the mean label."""
        rows, weights = self._scored[task], self._weights[task]
        mean = Estimate.of(np.nan_to_num(rows.labels), weights).mean
        plain = _losses(self._model.tasks[task], replace(rows, scores=np.full(self.rows, mean)))
        return Estimate.of(plain - self._losses[task], weights)

    def rises(self, groups: Sequence[Collection[str]]) -> Iterator[Rises]:
        """For each group of features. Small batches are scored together."""
        together = max(_BATCH_ROWS // len(self._shuffle.rows), 1)
        for start in range(0, len(groups), together):
            shuffled = [self._shuffle.without(own) for own in groups[start : start + together]]
            scored = self._model.scored(Batch.concatenate(shuffled))
            losses = [
                _losses(task, scored[task.name]).reshape(len(shuffled), -1, self.rows).mean(1)
                for task in self._model.tasks
            ]
            for after in zip(*losses, strict=True):
                by_task = zip(after, self._losses, self._weights, strict=True)
                yield [Estimate.of(new - old, weights) for new, old, weights in by_task]


def _losses(task: TaskSpec, rows: Scored) -> Array:
    losses, known = np.zeros(len(rows.labels)), task.known(rows.labels)
    losses[known] = errors(task, rows.take(known))
    return losses
