"""What narrower embedding tables cost on the validation rows, and whether that is too much."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctrflow.config.export import ExportConfig
from ctrflow.schema.tasks.spec import Metrics


@dataclass(frozen=True)
class RoundingCost:
    task: str  # empty for the label
    auc_drop: float | None
    rmse_rise: float | None  # as a share, like the next
    calibration_shift: float

    @classmethod
    def of(cls, task: str, exact: Metrics, rounded: Metrics) -> "RoundingCost":
        drop = None if exact.get("auc") is None else exact["auc"] - rounded["auc"]
        rise = rounded["rmse"] / exact["rmse"] - 1 if exact.get("rmse") else None
        # A regression's mean may be about 0, and then its labels' spread is the measure.
        unit = max(abs(exact["mean_score"]), exact.get("label_deviation", 0)) or 1
        return cls(task, drop, rise, (rounded["mean_score"] - exact["mean_score"]) / unit)

    def __str__(self) -> str:
        changes = [] if self.auc_drop is None else [f"AUC {-self.auc_drop:+.5f}"]
        changes += [] if self.rmse_rise is None else [f"RMSE {self.rmse_rise:+.3%}"]
        changes.append(f"calibration {self.calibration_shift:+.3%}")
        return (f"{self.task}: " if self.task else "") + ", ".join(changes)

    def broken_limits(self, options: ExportConfig) -> Iterator[str]:
        if max(self.auc_drop or 0, self.rmse_rise or 0) > options.max_auc_drop:
            yield f"export.max_auc_drop is {options.max_auc_drop:g}"
        if abs(self.calibration_shift) > options.max_calibration_shift:
            yield f"export.max_calibration_shift is {options.max_calibration_shift:g}"


def rounding_costs(exact: Metrics, rounded: Metrics) -> list[RoundingCost]:
    """The label's first."""
    tasks = ((name, own) for name, own in exact.get("tasks", {}).items() if own["rows"])
    others = (RoundingCost.of(name, own, rounded["tasks"][name]) for name, own in tasks)
    return [RoundingCost.of("", exact, rounded), *others]
