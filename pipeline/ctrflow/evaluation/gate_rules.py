"""The gate's rules: from metrics to checks that pass or fail, each with its reason."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist

from ctrflow.config.promotion import PromotionConfig
from ctrflow.dataset.encoded import LabelStats
from ctrflow.errors import quoted
from ctrflow.evaluation.comparison import Compared
from ctrflow.evaluation.leaks import Leak
from ctrflow.evaluation.outcomes import WITH_POSITION, deciding
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json

# The AUC's interval times this is three standard errors. The usual two are too few, since the
# weights and the candidate were chosen on the same rows.
_CHANCE_INTERVALS = 3 / 1.96
LEAK = "Label leak"
AGAINST = "against the champion"  # ends the name of each check that compares the two


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str

    @property
    def compares_the_label(self) -> bool:
        """With the champion's. `of_task` puts a further task's name before a colon."""
        return self.name.endswith(AGAINST) and ":" not in self.name


def on_its_own(metrics: Metrics, rules: PromotionConfig) -> Iterator[Check]:
    """A rule applies to each task that has its metric."""
    if "rmse" in metrics and (most := rules.max_rmse) is not None:
        detail = f"The RMSE is {metrics['rmse']:.4f}, and promotion.max_rmse is {most:g}."
        yield Check("RMSE", metrics["rmse"] <= most, detail)
    if "auc" not in metrics:
        return
    if metrics["auc"] is None:
        yield Check("AUC", False, f"{metrics['note']} Hold out more rows, or check data.label.")
        return
    yield _least_auc(metrics, rules)
    # A model that has learned nothing can still rank well by luck, but its scores hardly differ.
    if (most := rules.max_normalized_entropy) is not None:
        entropy = deciding(metrics)["normalized_entropy"]
        how = " with the position" if WITH_POSITION in metrics else ""
        detail = f"Normalised entropy{how} is {entropy:.4f}, and "
        detail += f"promotion.max_normalized_entropy is {most:g}."
        yield Check("Normalised entropy", entropy <= most, detail)
    yield _calibration("Calibration", {"": metrics}, rules)
    for column in rules.slices:
        slices = {f" for {_slice_name(own['value'])}": own for own in metrics["slices"][column]}
        yield _calibration(f"Calibration by {column}", slices, rules)


def task_on_its_own(
    trained: LabelStats, metrics: Metrics, rules: PromotionConfig
) -> Iterator[Check]:
    """The limits on accuracy are for the label. Another task is held to the champion's."""
    # Such a model is well calibrated on rows from the same broken log.
    if trained.is_constant:
        detail = (
            f"It is {trained.mean:g} in every training row, so the model cannot learn it. Check "
            "its column, or list only the other tasks in promotion.tasks."
        )
        yield Check("Values", False, detail)
    if not metrics["rows"]:
        yield Check("Values", True, "No validation row has a value, so it is not checked.")
    elif "auc" in metrics:
        yield _calibration("Calibration", {"": metrics}, rules, "positive")


def of_task(name: str, check: Check) -> Check:
    return replace(check, name=f"{name}: {check.name}", detail=f"Task {name}: {check.detail}")


def without_leak(leak: Leak, rules: PromotionConfig) -> Check:
    found = f"The feature {leak.feature} alone {leak.evidence}"
    if leak.feature in rules.accepted_features:
        return Check(LEAK, True, f"{found}, and promotion.accepted_features lists it.")
    remedy = (
        "Remove it from the config if it is recorded after the impression. If a request does "
        "bring it, list it in promotion.accepted_features."
    )
    return Check(LEAK, False, f"{found}, so it looks like a label leak. {remedy}")


def against_champion(
    task: TaskSpec, compared: Compared, version: int, rules: PromotionConfig, *, has_position: bool
) -> Iterator[Check]:
    ours, theirs = compared.candidate, compared.champion
    how = " with the position" if has_position else ""

    def check(name: str, key: str, loss: float, tolerance: float, z: float) -> Check:
        p = NormalDist().cdf(-z)
        detail = f"{name}{how} is {ours[key]:.4f}, against {theirs[key]:.4f} for version {version}"
        if loss <= tolerance:
            detail += "." if loss <= 0 else ": worse, but within the tolerance."
        else:
            verdict = "worse" if p < rules.significance else "worse, but not significantly"
            detail += f": {verdict} (p {'< 0.001' if p < 0.001 else f'= {p:.3f}'})."
        is_loss = loss > tolerance and p < rules.significance
        return Check(f"{name} {AGAINST}", not is_loss, detail)

    if not task.is_binary:
        key, title = next(iter(task.metric_titles.items()))
        rise = (ours[key] - theirs[key]) / (abs(theirs[key]) or 1e-30)
        z = _z(task.mean_error(ours) - task.mean_error(theirs), compared.loss_error)
        yield check(title, key, rise, rules.loss_tolerance, z)
    if compared.auc_error is not None:
        drop = theirs["auc"] - ours["auc"]
        yield check("AUC", "auc", drop, rules.auc_tolerance, _z(drop, compared.auc_error))
        if compared.grouped_auc_error is not None:
            drop = theirs["grouped_auc"] - ours["grouped_auc"]
            z = _z(drop, compared.grouped_auc_error)
            yield check("Grouped AUC", "grouped_auc", drop, rules.auc_tolerance, z)
        rise = ours["log_loss"] / theirs["log_loss"] - 1
        z = _z(ours["log_loss"] - theirs["log_loss"], compared.loss_error)
        yield check("Normalised entropy", "normalized_entropy", rise, rules.loss_tolerance, z)


def brief_verdict(promotion: Json) -> str:
    """The summary of `promotion.json`, for a place that lists its checks too."""
    sentence: str = promotion["summary"]
    for check in promotion["checks"]:
        sentence = sentence.replace(f" {check['detail']}", "")
    return sentence


def _least_auc(metrics: Metrics, rules: PromotionConfig) -> Check:
    area, low, high = metrics["auc"], metrics["auc_low"], metrics["auc_high"]
    detail = f"The AUC is {area:.4f}, and promotion.min_auc is {rules.min_auc:g}."
    if area >= rules.min_auc >= 0.5 >= area - _CHANCE_INTERVALS * (area - low):
        detail = (
            f"An AUC of {area:.4f} ({low:.3f} to {high:.3f}) on {metrics['clicks']:,} clicks "
            "cannot be told from chance. Hold out more rows, or set promotion.min_auc: 0."
        )
        return Check("AUC", False, detail)
    return Check("AUC", area >= rules.min_auc, detail)


def _calibration(
    name: str, parts: dict[str, Metrics], rules: PromotionConfig, event: str = "click"
) -> Check:
    """A miss counts if chance does not explain it, given how many parts had the chance."""
    low, high = rules.calibration
    limit = NormalDist().inv_cdf(1 - rules.significance / len(parts) / 2)
    outside = {
        place: own for place, own in parts.items() if not low <= (own["calibration"] or -1) <= high
    }
    place = max(outside or parts, key=lambda place: abs(parts[place]["calibration_z"]))
    ratio, allowed = parts[place]["calibration"], f"promotion.calibration is {low:g} to {high:g}"
    found = (
        f"No {event} was observed" if ratio is None else f"Predicted {event}s are {ratio:.3f} times"
    )
    found += place if ratio is None else f" the observed{place}"
    if not outside:
        each = f"All {len(parts)} slices are in range" if len(parts) > 1 else found
        return Check(name, True, f"{each}, and {allowed}.")
    if abs(parts[place]["calibration_z"]) < limit:
        return Check(name, True, f"{found}, and {allowed}; but chance explains that.")
    return Check(name, False, f"{found}, and {allowed}.")


def _slice_name(value: str | None) -> str:
    return "the rarer values" if value is None else quoted(value) if value else "the missing value"


def _z(difference: float, error: float) -> float:
    return difference / max(error, 1e-30)
