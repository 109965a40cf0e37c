"""A click or none: log loss, a sigmoid, and selection by AUC."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from ctrflow.deferred import functional, np, tf, torch
from ctrflow.schema.tasks.spec import Metrics, TaskSpec

if TYPE_CHECKING:
    from ctrflow.transform.texts import Array

_SMALLEST_PROBABILITY = 2.0**-23  # scores are float32, which cannot come nearer to 1 than this
_UNEXPLAINED = 0.8  # about the share of a label's variance that a trained model leaves


class Binary(TaskSpec):
    is_binary, loss_title, curves = True, "Log loss", ("auc", "log_loss")
    metric_titles: ClassVar = {
        "auc": "AUC",
        "log_loss": "Log loss",
        "normalized_entropy": "Normalised entropy",
        "calibration": "Predicted / observed",
    }

    def fitted(self, mean: float, deviation: float, logit_offset: float) -> TaskSpec:
        return replace(self, offset=logit_offset)

    def first_bias(self, mean: float) -> float:
        rate = min(max(mean, 1e-4), 1 - 1e-4)
        return math.log(rate / (1 - rate))

    def curvature(self, mean: float) -> float:
        return _UNEXPLAINED * mean * (1 - mean)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")

    def tensorflow_loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.math.softplus(outputs) - outputs * targets

    def link(self, values: Any, backend: Any) -> Any:
        return backend.sigmoid(values)

    def shifted(self, scores: Array, by: Array) -> Array:
        raised = scores * np.exp(by)
        moved: Array = raised / (raised + np.maximum(1 - scores, 0))
        return moved

    def errors(self, labels: Array, scores: Array) -> Array:
        clipped = np.clip(scores, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        logs: Array = np.log(np.where(labels > 0, clipped, 1 - clipped))
        return -logs

    def terms(self, labels: Array, scores: Array, weights: Array) -> dict[str, Array]:
        return {"clicks": (labels > 0) * 1.0, "variance": weights * weights * scores * (1 - scores)}

    def metrics(self, sums: dict[str, float]) -> Metrics:
        loss, rate, mean_score = (sums[key] / sums["weight"] for key in ("loss", "label", "score"))
        entropy = -sum(share * math.log(share) for share in (rate, 1 - rate) if share > 0)
        return {
            "log_loss": loss,
            "normalized_entropy": loss / entropy if entropy > 0 else None,
            "calibration": mean_score / rate if rate else None,
            # Predicted minus observed clicks, in deviations of a calibrated model's noise.
            "calibration_z": (sums["score"] - sums["label"]) / (sums["variance"] ** 0.5 or 1),
            "clicks": int(sums["clicks"]),
            "label_rate": rate,
        }

    def rank_key(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics["auc"] or 0.0, -metrics["log_loss"]

    def beats_the_mean(self, metrics: Metrics) -> bool:
        return bool((metrics["normalized_entropy"] or 1) < 1)

    def headline(self, metrics: Metrics) -> str:
        area = "undefined (one class)" if metrics["auc"] is None else f"{metrics['auc']:.4f}"
        return f"AUC {area}, log loss {metrics['log_loss']:.4f}"
