"""Whether a model is better than the champion, and than the baseline."""

from dataclasses import dataclass

from ctrflow.evaluation.gate_rules import AGAINST
from ctrflow.evaluation.metrics import Z_95
from ctrflow.evaluation.outcomes import WITH_POSITION, deciding
from ctrflow.evaluation.report.contents import Answer, Contents
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json

_NO_COMPARISON = ("Age", "Lineage", "Comparison")  # the checks whose failure prevents one


@dataclass(frozen=True)
class Gap:
    title: str
    ours: float
    theirs: float
    margin: float  # at 95%
    is_loss: bool = False  # lower is better
    has_failed: bool = False  # the gate's test, which is one-sided and has its own level

    @property
    def sign(self) -> int:
        """1 if ours is clearly better, and -1 if it is clearly worse."""
        gain = self.theirs - self.ours if self.is_loss else self.ours - self.theirs
        return -1 if self.has_failed else (gain > self.margin) - (gain < -self.margin)

    @property
    def difference(self) -> str:
        margin = f" ± {self.margin:,.4f}" if self.margin else ""
        return f"{self.ours - self.theirs:+,.4f}{margin}"

    def __str__(self) -> str:
        title = self.title[0].upper() + self.title[1:]
        return f"{title} {self.ours:,.4f} against {self.theirs:,.4f} ({self.difference})."


def against_champion(contents: Contents) -> Answer:
    if not (decision := contents.decision):
        if contents.selected in (None, contents.model):
            return Answer("plain", "Not compared yet", "The gate does that, on the same rows.")
        return Answer("plain", "Not compared", "Only the selected model meets the champion.")
    if not decision["comparison"]:
        return _without_comparison(decision)
    gaps = champion_gaps(contents.task, contents.group_by, decision)
    has_position = bool(contents.spec.features.position)
    return _standing(contents, gaps, f"version {decision['champion']}", has_position=has_position)


def against_baseline(contents: Contents) -> Answer:
    ours, task = contents.valid, contents.task
    if not (theirs := ours.get("baseline")):
        return Answer("plain", "Not measured", "This evaluation has no baseline.")
    has_position = WITH_POSITION in theirs
    ours, theirs = (deciding(ours), deciding(theirs)) if has_position else (ours, theirs)
    if task.is_binary and ours["auc"] is None:
        return Answer("plain", "Not known", "All validation rows have the same label.")
    about = contents.curves["baseline"]
    # Without the paired errors, those of the model's own metrics stand in. They are larger.
    errors = about.get("errors") or {
        "auc_error": (ours["auc_high"] - ours["auc_low"]) / (2 * Z_95) if task.is_binary else None,
        "grouped_auc_error": ours.get("grouped_auc_error"),
        "loss_error": ours.get("loss_error"),
    }
    compared = errors | {"candidate": ours, "champion": theirs}
    gaps = _gaps(task, contents.group_by, compared, set())
    return _standing(contents, gaps, about["name"], has_position=has_position)


def joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _standing(contents: Contents, gaps: list[Gap], rival: str, *, has_position: bool) -> Answer:
    better, worse, unclear = ([gap.title for gap in gaps if gap.sign == s] for s in (1, -1, 0))
    if better and worse:
        tone = "wait"
        lead = f"Better than {rival} in {joined(better)}, but worse in {joined(worse)}"
    elif clear := better or worse:
        tone, lead = ("good", f"Better than {rival}") if better else ("bad", f"Worse than {rival}")
        lead += f" in {joined(clear)}" if unclear else ""
    else:
        tone, lead = "plain", f"About level with {rival}"
    chance = (
        f"The gap in {joined(unclear)} could be chance." if unclear else "That is more than chance."
    )
    lines = [
        f"On the same rows{' with the position' if has_position else ''}, with 95% margins:",
        *map(str, gaps),
        chance if better or worse else "That could be chance.",
    ]
    grouped = _grouped_title(contents.group_by)
    if contents.follows_groups and [grouped] in (better, worse):
        lines.append(f"{grouped} favours models that use each group's own past less.")
    return Answer(tone, lead, "\n".join(lines), is_comparison=True)


def _without_comparison(decision: Json) -> Answer:
    if (champion := decision["champion"]) is None:
        return Answer("plain", "No champion to compare with", "There was none at the gate.")
    if champion == decision["version"]:
        return Answer("plain", "Not compared", "It was itself the champion when the gate last ran.")
    failed = (c for c in decision["checks"] if c["name"] in _NO_COMPARISON and not c["passed"])
    why = next(
        (f"The gate's {check['name'].lower()} check says why." for check in failed),
        "promotion.against_champion is false.",
    )
    return Answer("wait", f"Not compared with version {champion}", why)


def champion_gaps(task: TaskSpec, group_by: str | None, decision: Json) -> list[Gap]:
    """From a `promotion.json` that has a comparison."""
    failed = {c["name"].removesuffix(f" {AGAINST}") for c in decision["checks"] if not c["passed"]}
    return _gaps(task, group_by, decision["comparison"], failed)


def _gaps(task: TaskSpec, group_by: str | None, compared: Json, failed: set[str]) -> list[Gap]:
    """`compared` has the keys of a `Compared`, and `failed` the names of the gate's checks."""
    ours, theirs = compared["candidate"], compared["champion"]
    if not task.is_binary:
        return [_loss_gap(task, ours, theirs, compared["loss_error"], failed)]
    titles = {"auc": "AUC", "grouped_auc": _grouped_title(group_by), "log_loss": "log loss"}
    metrics = (
        ("auc", "auc_error", "AUC"),
        ("grouped_auc", "grouped_auc_error", "Grouped AUC"),
        ("log_loss", "loss_error", "Normalised entropy"),
    )
    return [
        Gap(titles[key], ours[key], theirs[key], Z_95 * error, key == "log_loss", check in failed)
        for key, of_error, check in metrics
        if (error := compared.get(of_error)) is not None and key in ours
    ]


def _grouped_title(group_by: str | None) -> str:
    return f"AUC by {group_by}" if group_by else "grouped AUC"


def _loss_gap(
    task: TaskSpec, ours: Metrics, theirs: Metrics, error: float, failed: set[str]
) -> Gap:
    """`error` is of the mean loss, and is scaled to the task's first metric."""
    key, title = next(iter(task.metric_titles.items()))
    rise = task.mean_error(ours) - task.mean_error(theirs)
    margin = Z_95 * error * abs((ours[key] - theirs[key]) / rise) if rise else 0.0
    return Gap(title, ours[key], theirs[key], margin, True, title in failed)
