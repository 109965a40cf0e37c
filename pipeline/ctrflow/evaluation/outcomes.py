"""Each task's held-out rows and metrics: as served, and at the rows' own positions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.schema.batch import Batch
from ctrflow.schema.positions import Effects, at_positions
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

WITH_POSITION = "with_position"

ByTask = dict[str, Scored]


def scored_by_task(tasks: Sequence[TaskSpec], block: Batch, scores: Array) -> ByTask:
    """From [rows, tasks].

    A task is always known where the one that it is given did not happen. If it is missing in some
    of the other rows, those zeros would be too many, so they lose that share of their weight.
    """
    found: ByTask = {}
    for task, own in zip(tasks, np.ascontiguousarray(scores.T), strict=True):
        rows = Scored.of(block.labels[task.name], own, block.weights)
        if task.given:
            given = found[task.given]
            is_open, is_known = given.labels > 0, task.known(rows.labels)
            total, known = given.weights @ is_open, given.weights @ (is_open & is_known)
            share = known / total if total else np.float32(1)
            weights = given.weights * np.where(is_open, np.float32(1), share)
            labels = np.where(task.known(given.labels) & (share > 0), rows.labels, np.nan)
            rows = Scored(labels, own, weights)
        found[task.name] = rows
    return found


def placed(tasks: Sequence[TaskSpec], rows: ByTask, effects: Effects, slots: Array) -> ByTask:
    moved = at_positions(tasks, {name: own.scores for name, own in rows.items()}, effects, slots)
    return {name: replace(own, scores=moved[name]) for name, own in rows.items()}


def deciding(metrics: Metrics) -> Metrics:
    """Those by which models are compared. Without the position, one that mistook it for the
    item's merit would fit the logs best."""
    found: Metrics = metrics.get(WITH_POSITION, metrics)
    return found


class OutcomeMetrics:
    """All but the label's served scores, which the stage breaks down further."""

    def __init__(self, tasks: Sequence[TaskSpec], effects: Effects) -> None:
        self._tasks, self._effects = tasks, effects
        self._served = {task.name: Measurement(task) for task in tasks[1:]}
        self._placed = {task.name: Measurement(task) for task in tasks if effects}

    def passing(self, blocks: Iterator[tuple[Batch, ByTask]]) -> Iterator[tuple[Batch, Array]]:
        for block, rows in blocks:
            _add(self._served, rows)
            if self._effects and block.positions is not None:
                _add(self._placed, placed(self._tasks, rows, self._effects, block.positions))
            yield block, rows[self._tasks[0].name].scores

    def finish(self) -> tuple[Metrics, Json]:
        """What they add to the label's metrics, and the points of each task's plots."""
        served = {name: own.finish() for name, own in self._served.items()}
        more = {name: {WITH_POSITION: own.finish()[0]} for name, own in self._placed.items()}
        tasks = {name: own | more.get(name, {}) for name, (own, _) in served.items()}
        metrics: Metrics = more.get(self._tasks[0].name, {}) | ({"tasks": tasks} if tasks else {})
        return metrics, {name: curves for name, (_, curves) in served.items()}


def _add(measurements: Mapping[str, Measurement], rows: ByTask) -> None:
    for name, measurement in measurements.items():
        measurement.add(rows[name])
