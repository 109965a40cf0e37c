"""Fitting the baseline on a sample of the training rows, and scoring with it."""

import math
from dataclasses import dataclass

import numpy as np

from ctrflow.evaluation.baseline.design import Design
from ctrflow.evaluation.baseline.newton import Problem, sigmoid
from ctrflow.schema.batch import Batch
from ctrflow.schema.positions import SLOTS, Effects
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.texts import Array

_PENALTIES = (1000.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
_LEAST_GAIN = 1e-4  # of a weaker penalty, as a share of the validation loss


@dataclass(frozen=True)
class Baseline:
    task: TaskSpec  # with the offset and the scale of its outputs
    design: Design
    weights: Array
    penalty: float
    reference: float  # the position's effect on a served score

    @classmethod
    def fit(cls, task: TaskSpec, train: Batch, valid: Batch, logit_offset: float) -> "Baseline":
        """The validation rows choose the penalty, as they choose when the model stops."""
        labels, row_weights = train.labels[task.name], _row_weights(train)
        mean = float(np.average(labels, weights=row_weights))
        deviation = math.sqrt(np.average(np.square(labels - mean), weights=row_weights))
        task, design = task.fitted(mean, deviation, logit_offset), Design(train)
        training, held_out = (
            Problem(
                design.inputs(own),
                task.targets(own.labels[task.name]),
                _row_weights(own),
                task.is_binary,
            )
            for own in (train, valid)
        )
        weights = np.zeros(training.inputs.numbers.shape[1] + training.inputs.ids.shape[1])
        weights[0] = task.first_bias(mean)
        best = math.inf, weights, 0.0
        for penalty in _PENALTIES:
            weights = training.solve(penalty, weights)
            loss = held_out.loss(held_out.inputs.times(weights) + logit_offset)
            if loss >= best[0] * (1 - _LEAST_GAIN):
                break
            best = loss, weights, penalty
        _, weights, penalty = best
        return cls(task, design, weights, penalty, _reference(training, weights, train.positions))

    @property
    def name(self) -> str:
        return "logistic regression" if self.task.is_binary else "ridge regression"

    @property
    def effects(self) -> Effects:
        return {self.task.name: (self.weights[-SLOTS:] - self.reference).tolist()}

    def served(self, rows: Batch) -> Array:
        """[rows, 1]"""
        outputs = self.design.inputs(rows, with_position=False).times(self.weights)
        values = self.task.offset + self.task.scale * (outputs + np.float64(self.reference))
        return (sigmoid(values) if self.task.is_binary else values).astype(np.float32)[:, None]


def _row_weights(rows: Batch) -> Array:
    """With a mean of 1, so that a penalty means the same for any scale of weights."""
    weights = np.asarray(rows.weights)
    scaled: Array = weights / weights.mean()
    return scaled


def _reference(training: Problem, weights: Array, slots: Array | None) -> float:
    """As for the model, the one effect that keeps the mean score where it is."""
    if slots is None:
        return 0.0
    effects, outputs = weights[-SLOTS:][slots], training.inputs.times(weights)
    row_weights = training.row_weights
    reference = float(np.average(effects, weights=row_weights))
    for _ in range(3 if training.is_logistic else 0):
        scores = sigmoid(outputs - effects + reference)
        slope = row_weights @ (scores * (1 - scores)) + 1e-9
        reference -= float(row_weights @ (scores - sigmoid(outputs)) / slope)
    return reference
