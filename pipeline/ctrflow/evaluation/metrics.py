"""Exact metrics: over every row, with ties and weights."""

import math
from typing import Any

import numpy as np

from ctrflow.config.data import Task
from ctrflow.transform.texts import Array

Metrics = dict[str, Any]

# Scores are float32, which cannot come nearer to 1 than this.
_SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


def compute_metrics(task: Task, labels: Array, scores: Array, weights: Array | None) -> Metrics:
    measure = _binary if task == "binary" else _regression
    return {**measure(labels, scores, weights), "rows": len(labels)}


def auc(labels: Array, scores: Array, weights: Array | None = None) -> float | None:
    """None where all rows have one label."""
    _, clicks, others = _by_score(labels, scores, weights)
    return _auc(clicks, others)


def rank_key(metrics: Metrics) -> tuple[float, float]:
    """Larger is better: by AUC, then by log loss; for regression by RMSE."""
    if "rmse" in metrics:
        return -metrics["rmse"], 0.0
    return metrics["auc"] or 0.0, -metrics["log_loss"]


def headline(metrics: Metrics) -> str:
    if "rmse" in metrics:
        return f"RMSE {metrics['rmse']:.4f}, MAE {metrics['mae']:.4f}"
    area = "undefined (one class)" if metrics["auc"] is None else f"{metrics['auc']:.4f}"
    return f"AUC {area}, log loss {metrics['log_loss']:.4f}"


def _by_score(labels: Array, scores: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Each distinct score from the highest down, with the weight of its clicks and other rows."""
    order = np.argsort(-scores)
    ordered, is_click = scores[order], labels[order] > 0
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    weight = np.float32(1) if weights is None else weights[order]
    clicks = np.add.reduceat(is_click * weight, starts, dtype=np.float64)
    others = np.add.reduceat(~is_click * weight, starts, dtype=np.float64)
    return ordered[starts].astype(np.float64), clicks, others


def _auc(clicks: Array, others: Array) -> float | None:
    pairs = clicks.sum() * others.sum()
    return float((others * (np.cumsum(clicks) - clicks / 2)).sum() / pairs) if pairs else None


def _binary(labels: Array, scores: Array, weights: Array | None) -> Metrics:
    distinct, clicks, others = _by_score(labels, scores, weights)
    total = clicks.sum() + others.sum()
    clipped = np.clip(distinct, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    loss = -(clicks * np.log(clipped) + others * np.log1p(-clipped)).sum() / total
    hits = clicks > 0
    precision = np.cumsum(clicks)[hits] / np.cumsum(clicks + others)[hits]
    metrics: Metrics = {
        "auc": _auc(clicks, others),
        "log_loss": float(loss),
        "average_precision": (
            float((precision * clicks[hits]).sum() / clicks.sum()) if hits.any() else None
        ),
        "clicks": int(np.count_nonzero(labels)),
        "label_rate": float(clicks.sum() / total),
        "mean_score": float((distinct * (clicks + others)).sum() / total),
    }
    if metrics["auc"] is None:
        metrics["note"] = "AUC is undefined: all rows have the same label."
    return metrics


def _regression(labels: Array, scores: Array, weights: Array | None) -> Metrics:
    errors = scores.astype(np.float64) - labels
    return {
        "rmse": math.sqrt(np.average(np.square(errors), weights=weights)),
        "mae": float(np.average(np.abs(errors), weights=weights)),
    }
