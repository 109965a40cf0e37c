"""Where a model is weak: the slices and new values that fall short by more than noise.

Noise is reckoned as if rows were independent, which a user's are not. So a gap must be large as
well as significant, and at least three standard errors however few parts are tested.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from ctrflow.errors import quoted
from ctrflow.schema.tasks.spec import Metrics, TaskSpec

_LEAST_ROWS, _LEAST_OF_A_LABEL = 100, 20
_LEAST_AUC_GAP = 0.03
_LEAST_RATIO = 1.15  # of predicted to observed clicks, or of a part's error to that of all rows


@dataclass(frozen=True)
class WeakSpot:
    column: str
    where: str  # such as: tab is "4"
    evidence: str  # a clause
    share: float  # of the rows
    z: float


@dataclass(frozen=True)
class _Part:
    column: str
    where: str
    metrics: Metrics
    usual_auc: float | None
    usually: str  # where that AUC is found


def weak_spots(
    task: TaskSpec, valid: Metrics, slices: Mapping[str, list[Metrics]]
) -> list[WeakSpot]:
    """The worst of each column, with the clearest first."""
    parts = [part for part in _parts(valid, slices) if part.metrics["rows"] >= _LEAST_ROWS]
    limit = max(3.0, NormalDist().inv_cdf(1 - 0.05 / (3 * len(parts) or 1)))
    spots = [
        WeakSpot(part.column, part.where, evidence, part.metrics["rows"] / valid["rows"], z)
        for part in parts
        for z, evidence in (_of_clicks if task.is_binary else _of_numbers)(task, part, valid)
        if z > limit
    ]
    worst: dict[str, WeakSpot] = {}
    for spot in sorted(spots, key=lambda spot: -spot.z):
        worst.setdefault(spot.column, spot)
    return list(worst.values())


def _parts(valid: Metrics, slices: Mapping[str, list[Metrics]]) -> Iterator[_Part]:
    for column, own in valid.get("new", {}).items():
        yield _Part(column, f"{column} is new", own, valid.get("auc"), "on all rows")
    for column, all_slices in slices.items():
        for own in all_slices:
            # Not that of all rows, which also gets credit for telling the slices apart.
            others = [o for o in all_slices if o is not own and o.get("auc") is not None]
            rows = sum(other["rows"] for other in others)
            usual = sum(other["auc"] * other["rows"] for other in others) / rows if rows else None
            value = own["value"]
            value = "a rare value" if value is None else quoted(value, 40) if value else "missing"
            usual = usual if rows >= _LEAST_ROWS else None
            yield _Part(column, f"{column} is {value}", own, usual, "for its other values")


def _of_clicks(_task: TaskSpec, part: _Part, valid: Metrics) -> Iterator[tuple[float, str]]:
    own, usual = part.metrics, part.usual_auc
    clicks, others = own["clicks"], own["rows"] - own["clicks"]
    is_enough = min(clicks, others) >= _LEAST_OF_A_LABEL and own["auc"] is not None
    if is_enough and usual is not None and usual - own["auc"] >= _LEAST_AUC_GAP:
        error = _auc_error(own["auc"], clicks, others)
        rest = max(valid["clicks"] - clicks, 1), max(valid["rows"] - valid["clicks"] - others, 1)
        z = (usual - own["auc"]) / (math.hypot(error, _auc_error(usual, *rest)) or 1e-30)
        yield z, f"AUC is {own['auc']:.3f}, against {usual:.3f} {part.usually}"
    if valid["calibration"] and own["mean_score"] * own["rows"] + clicks >= _LEAST_OF_A_LABEL:
        # A miss that all rows share is not this part's.
        ratio = math.inf if own["calibration"] is None else own["calibration"]
        ratios = ratio, ratio / valid["calibration"]
        if min(ratios) >= _LEAST_RATIO or max(ratios) <= 1 / _LEAST_RATIO:
            rates = f"{own['mean_score']:.3%} clicks, and {own['label_rate']:.3%}"
            if min(own["mean_score"], own["label_rate"]) >= 0.01:
                rates = f"{own['mean_score']:.1%} clicks, and {own['label_rate']:.1%}"
            yield abs(own["calibration_z"]), f"it predicts {rates} are observed"


def _of_numbers(task: TaskSpec, part: _Part, valid: Metrics) -> Iterator[tuple[float, str]]:
    own, (key, title) = part.metrics, next(iter(task.metric_titles.items()))
    if own.get("loss_error") and own[key] >= _LEAST_RATIO * valid[key] > 0:
        z = (task.mean_error(own) - task.mean_error(valid)) / own["loss_error"]
        yield z, f"{title} is {own[key]:,.4f}, against {valid[key]:,.4f} on all rows"


def _auc_error(area: float, clicks: int, others: int) -> float:
    """Hanley and McNeil's, which needs no scores."""
    of_clicks, of_others = area / (2 - area) - area**2, 2 * area**2 / (1 + area) - area**2
    variance = area * (1 - area) + (clicks - 1) * of_clicks + (others - 1) * of_others
    return math.sqrt(max(variance, 0) / (clicks * others))
