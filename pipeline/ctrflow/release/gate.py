"""Putting the selected model through the gate: its own metrics, its lineage, and the champion."""

import shlex
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from upath import UPath

from ctrflow import progress, storage
from ctrflow.arrays import to_numpy
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.plan import FROZEN_CONFIG
from ctrflow.config import DataConfig
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import NewerFormatError, UserError, listed
from ctrflow.etl.profile import ColumnStats
from ctrflow.evaluation import gate_rules
from ctrflow.evaluation.breakdown import group_hashes, text_of
from ctrflow.evaluation.comparison import Compared, Comparison
from ctrflow.evaluation.gate_rules import Check, of_task
from ctrflow.evaluation.outcomes import placed
from ctrflow.readers.layout import Inputs
from ctrflow.readers.provenance import trained_on, with_content
from ctrflow.runs.checks import leak_checks
from ctrflow.runs.run import Run
from ctrflow.schema.features import POSITION
from ctrflow.schema.lineage import Lineage
from ctrflow.schema.positions import Effects, at_positions
from ctrflow.tracking.registry import CHAMPION, Registry, Version

if TYPE_CHECKING:
    from ctrflow.serving.predictor import Predictor

_SKIP_HINT = "To promote without a comparison, set promotion.against_champion: false."


@dataclass(frozen=True)
class GateResult:
    checks: list[Check]
    compared: Compared | None = None
    note: str = ""  # such as why there is no comparison
    remedy: str = ""  # for a comparison that was lost, and may be unfair

    @property
    def reasons(self) -> list[str]:
        failed = [check.detail for check in self.checks if not check.passed]
        return [*failed[:-1], f"{failed[-1]} {self.remedy}"] if self.remedy else failed

    @property
    def grounds(self) -> str:
        """What follows a verdict: the failed checks, and the rest of the label's comparison."""
        shown = [check.detail for check in self.checks if not check.passed]
        shown += (c.detail for c in self.checks if c.passed and c.compares_the_label)
        return " ".join(filter(None, [*shown, self.note, self.remedy]))


def run_gate(run: Run, name: str, registry: Registry, champion: Version | None) -> GateResult:
    rules, dataset = run.config.promotion, Dataset.load(run.folder / "etl")
    metrics, _ = run.as_served(name)
    checks = [*leak_checks(run), *gate_rules.on_its_own(metrics, rules)]
    if rounding := run.exported().facts.get("rounding"):
        checks.insert(0, Check("Tables", True, f"The gate judges the export, and {rounding}."))
    for task in run.config.guarded_tasks:
        trained, measured = dataset.splits["train"].labels[task], metrics["tasks"][task]
        checks += (of_task(task, c) for c in gate_rules.task_on_its_own(trained, measured, rules))
    if champion and run.plan.days and champion.tags.get("day", "") > run.plan.days.newest:
        detail = (
            f"Its data ends on {run.plan.days.newest}, and that of the champion, version "
            f"{champion.number}, on {champion.tags['day']}. An older model never replaces a newer."
        )
        return GateResult([*checks, Check("Age", False, detail)])
    if not rules.against_champion:
        note = "It was not compared with the champion, since promotion.against_champion is false."
        return GateResult(checks, note=note if champion else "")
    lineage = StoredModel(run.folder / f"train/{name}/model").spec.lineage
    checks += _check_lineage("This model", lineage, dataset, run.plan.inputs)
    if champion is None:
        note = "It was not compared, since no other version was the champion."
        return GateResult(checks, note=note if all(check.passed for check in checks) else "")

    from ctrflow.serving.predictor import Predictor

    dropped: list[str] = []
    lost: list[str] = []
    try:
        with registry.downloaded(champion) as folder:
            predictor = Predictor(folder)
            dropped = _dropped_inputs(run.config.data, predictor, dataset)
            served = (task.name for task in predictor.info.model.features.outcomes)
            lost = [task for task in served if task not in run.config.data.tasks]
            against = _compare(run, name, dataset, champion, predictor)
    except NewerFormatError:
        raise
    except UserError as error:
        detail = f"The champion, version {champion.number}, cannot score these rows. {error}"
        against = GateResult([Check("Comparison", False, f"{detail} {_SKIP_HINT}")])
    for task in lost:
        detail = f"Version {champion.number} serves score_{task}, and this model does not."
        checks.append(of_task(task, Check(f"Output {gate_rules.AGAINST}", True, detail)))
    result = GateResult(checks + against.checks, against.compared)
    note = f"This config drops {listed(dropped, 20)}, which version {champion.number} uses."
    if dropped and against.reasons:
        return replace(result, remedy=f"{note} {_how_to_replace(run.folder.root, rules.to)}")
    return replace(result, note=note if dropped else "")


def _dropped_inputs(data: DataConfig, champion: "Predictor", dataset: Dataset) -> list[str]:
    """The champion's raw columns, and the features that it made of columns that are still here."""
    kept = {*dataset.features.places, *data.inputs, *data.joined}
    past = champion.transform.spec.past_features
    made = [f.name for f in champion.features if kept.issuperset(f.columns) and f.name not in past]
    return [name for name in dict.fromkeys([*champion.info.inputs, *made]) if name not in kept]


def _how_to_replace(folder: UPath, alias: str) -> str:
    out = storage.shown(folder)
    command = ["ctrflow", "promote", f"{out}/{FROZEN_CONFIG}", "--out", out]
    command += [] if alias == CHAMPION else ["--set", f"promotion.to={CHAMPION}"]
    return (
        "If the champion owes its scores to a label leak, or to a column that requests no longer "
        f"bring, replace it with `{shlex.join(command)} --set promotion.against_champion=false`."
    )


def _compare(
    run: Run, name: str, dataset: Dataset, version: Version, champion: "Predictor"
) -> GateResult:
    from ctrflow.release.champion_past import known_of, with_own_time
    from ctrflow.release.champion_rows import rows_for
    from ctrflow.release.within_periods import WithinPeriods

    number = version.number
    spec, group_by = champion.info.model, run.config.evaluation.group_by
    if spec.features.task != dataset.features.task:
        raise UserError(f"It predicts a {spec.features.task} label.")
    who = f"The champion, version {number},"
    if checks := _check_lineage(who, spec.lineage, dataset, run.plan.inputs):
        return GateResult(checks)
    ours, (metrics, held_out) = StoredModel(run.folder / f"train/{name}/model"), run.as_served(name)
    tasks, effects = ours.spec.tasks, _position_effects(ours)
    measured = metrics.get("tasks", {})
    shared = set(dataset.features.shared_outcomes(spec.features)) & set(run.config.guarded_tasks)
    theirs = {tasks[0].name: spec.features.label} | {n: n for n in shared if measured[n]["rows"]}
    comparisons = {task: Comparison(task) for task in tasks if task.name in theirs}
    periods = WithinPeriods.of(run, list(comparisons))
    raw = with_own_time(run, champion, version, partial(rows_for, champion, run, held_out))
    with progress.track(f"promote: version {number}", dataset.splits["valid"].rows) as advance:
        for scored, rows in held_out.tasks_beside(tasks, raw):
            groups = group_hashes(text_of(rows[group_by])) if group_by else None
            scores = champion.score_frame(rows, ColumnStats(), known_of(run, champion, rows))
            if effects:
                scored = placed(tasks, scored, effects, slots := to_numpy(rows[POSITION]))
                if spec.features.position == dataset.features.position:
                    scores = at_positions(spec.tasks, scores, champion.info.position_effects, slots)
            pairs = {task: (scored[task.name], scores[theirs[task.name]]) for task in comparisons}
            for task, comparison in comparisons.items():
                comparison.add(*pairs[task], groups)
            if periods and groups:
                periods.add(rows, groups, pairs)
            advance(len(rows))
    compared = {task: comparison.finish() for task, comparison in comparisons.items()}
    for task, own in compared.items():
        rules = run.config.promotion
        for first in gate_rules.against_champion(
            task, own, number, rules, has_position=bool(effects)
        ):
            check = periods.review(task, first, number, rules) if periods else first
            checks.append(check if task is tasks[0] else of_task(task.name, check))
    return GateResult(checks, compared[tasks[0]])


def _position_effects(model: StoredModel) -> Effects:
    if not model.spec.features.position:
        return {}
    from ctrflow.models.position_bias import against_reference

    return against_reference(model.spec.signature, model.dense_weights())


def _check_lineage(who: str, lineage: Lineage, dataset: Dataset, inputs: Inputs) -> list[Check]:
    """A failed check if the model trained on rows that are held out now."""
    origin = "valid" if "valid" in dataset.read else "train"
    held_out = with_content(dataset.read.get(origin, []), inputs.get(origin, []))
    seen = trained_on(lineage.files, held_out)
    if lineage.data_digest == dataset.digests.get("valid"):  # the same rows in another format
        seen = held_out
    if not seen:
        return []
    files = listed((storage.shown(file.path) for file in seen), 3)
    detail = (
        f"{who} trained on rows that are held out now, in {files}, so they cannot validate it. "
        f"Validate on newer rows, with data.valid. {_SKIP_HINT}"
    )
    return [Check("Lineage", False, detail)]
