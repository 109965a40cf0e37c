"""A number: squared error on the standardised label, and selection by RMSE."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from ctrflow.deferred import functional, np, tf, torch
from ctrflow.schema.tasks.spec import Metrics, TaskSpec

if TYPE_CHECKING:
    from ctrflow.transform.texts import Array


class Regression(TaskSpec):
    loss_title, curves = "Scaled squared error", ("rmse",)
    metric_titles: ClassVar = {"rmse": "RMSE", "mae": "MAE", "mean_score": "Mean prediction"}

    def targets(self, labels: Array) -> Array:
        return (labels - self.offset) / self.scale

    def fitted(self, mean: float, deviation: float, logit_offset: float) -> TaskSpec:
        return replace(self, offset=mean, scale=deviation or 1.0)

    def first_bias(self, mean: float) -> float:
        return 0.0

    def curvature(self, mean: float) -> float:
        return 2.0

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(outputs, targets, reduction="none")

    def tensorflow_loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.square(outputs - targets)

    def errors(self, labels: Array, scores: Array) -> Array:
        squares: Array = np.square(scores - labels)
        return squares

    def terms(self, labels: Array, scores: Array, weights: Array) -> dict[str, Array]:
        squares = np.square(labels.astype(np.float64))
        return {"distance": weights * np.abs(scores - labels), "square": weights * squares}

    def metrics(self, sums: dict[str, float]) -> Metrics:
        means = {key: total / sums["weight"] for key, total in sums.items()}
        return {
            "rmse": math.sqrt(means["loss"]),
            "mae": means["distance"],
            "calibration": means["score"] / means["label"] if means["label"] else None,
            "label_deviation": math.sqrt(max(means["square"] - means["label"] ** 2, 0)),
        }

    def mean_error(self, metrics: Metrics) -> float:
        return float(metrics["rmse"] ** 2)

    def rank_key(self, metrics: Metrics) -> tuple[float, ...]:
        return (-metrics["rmse"],)

    def beats_the_mean(self, metrics: Metrics) -> bool:
        return bool(metrics["rmse"] < metrics["label_deviation"])

    def headline(self, metrics: Metrics) -> str:
        return f"RMSE {metrics['rmse']:.4f}, MAE {metrics['mae']:.4f}"
