"""Measuring each model in turn, and then each one's difference from the first."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.config.labelled import LabelledRows
from ctrflow.config.outcomes import MAIN
from ctrflow.errors import UserError
from ctrflow.evaluation.breakdown import break_down, group_hashes
from ctrflow.evaluation.comparison import Comparison
from ctrflow.evaluation.own_past import caveat, follows_groups
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.report.measured import Entry, Table, as_text, render_measured
from ctrflow.evaluation.sums import errors
from ctrflow.measure.breakdown import Breakdown, KeptColumns
from ctrflow.measure.model import Model
from ctrflow.measure.output import METRICS, REPORT, Output
from ctrflow.measure.rows import LabelledFiles
from ctrflow.measure.scoring import Measured, measure_model
from ctrflow.readers.sources import Source, find_sources
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

_Groups = Iterator[tuple[Array, Array] | None]  # of each block


def measure_models(models: list[Model], data: list[str], out: UPath, overrides: list[str]) -> str:
    """Writes both files, and returns the summary."""
    output, settings, files = Output(out), [], []
    output.refuse_foreign()
    for model in models:
        with _naming(model):
            settings.append(model.settings(models, overrides))
    found = find_sources(list(map(storage.absolute, data)), "--on", settings[0].as_data().zone)
    sources = [source for source in found if not output.has(source.path)]
    is_weight_given = any(own.startswith("data.weight=") for own in overrides)
    for model, own in zip(models, settings, strict=True):  # all are checked before any is scored
        with _naming(model):
            files.append(_inspected(model, own, sources, needs_weight=is_weight_given))
    breakdown = _breakdown(models[0], files[0], overrides)
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        results, kept = [], KeptColumns(breakdown.columns, Path(scratch, "kept.parquet"))
        for model, rows in zip(models, files, strict=True):
            with _naming(model):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                results.append(measure_model(model, rows, folder, kept))
            _note_grouping(model, results[-1][MAIN], breakdown)
        _break_down([tasks[MAIN] for tasks in results], kept, breakdown)
        for model, tasks in zip(models[1:], results[1:], strict=True):
            for name in (name for name in tasks if name in results[0]):
                groups = _groups(
                    results[0][name], kept, breakdown.group_by if name == MAIN else None
                )
                _add_difference(model, name, tasks[name], results[0][name], groups)
    by_model = dict(zip((model.name for model in models), results, strict=True))
    notes = {model.name: model.notes for model in models if model.notes}
    metrics = {name: _as_json(tasks, notes.get(name)) for name, tasks in by_model.items()}
    tables = _tables(by_model, breakdown.group_by)
    weight = files[0].settings.weight
    page = render_measured(", ".join(data), weight, tables, notes)
    output.write({METRICS: storage.json_text(metrics), REPORT: page})
    written = " and ".join(storage.shown(out / name) for name in (METRICS, REPORT))
    weighted = f"Rows are weighted by {weight}. To count all alike, add --set data.weight=null.\n"
    return f"{as_text(tables)}\n\n{weighted if weight else ''}Wrote {written}"


@contextmanager
def _naming(model: Model) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{model.name}: {error}") from None


def _inspected(
    model: Model, settings: LabelledRows, sources: list[Source], *, needs_weight: bool
) -> LabelledFiles:
    try:
        return LabelledFiles(model, settings, sources)
    except UserError as error:
        if f"no column {settings.label.column}" in str(error):
            raise UserError(f"{error} To name the label, add --set data.label=COLUMN.") from None
        if needs_weight or not settings.weight:
            raise
    files = LabelledFiles(model, settings.model_copy(update={"weight": None}), sources)
    model.note(f"The rows lack the weight column {settings.weight}, so they all count alike.")
    return files


def _breakdown(first: Model, files: LabelledFiles, overrides: list[str]) -> Breakdown:
    breakdown = Breakdown.of(first.evaluation, overrides)
    for column in breakdown.columns:
        try:
            files.keep(column)
        except UserError as error:
            if column in breakdown.named:
                raise UserError(f"--set evaluation: {error}") from None
            first.note(f"The rows lack {column}, so its run's metrics by that column are left out.")
            breakdown = breakdown.without(column)
    return breakdown


def _note_grouping(model: Model, own: Measured, by: Breakdown) -> None:
    if not own.task.is_binary:
        if by.group_by in by.named:
            model.note("evaluation.group_by has no effect on a regression label.")
    elif model.spans_periods and follows_groups(model.predictor.transform.spec.past, by.group_by):
        model.note(caveat(by.group_by))


def _break_down(measured: list[Measured], kept: KeptColumns, by: Breakdown) -> None:
    """A model that skips other rows than the first does not line up with the kept columns."""
    for own in (own for own in measured if own.skipped_digest == measured[0].skipped_digest):
        beside = partial(_beside, own, kept)
        own.metrics.update(break_down(own.task, beside, by.group_by, by.slices))


def _beside(
    own: Measured, kept: KeptColumns, names: list[str]
) -> Iterator[tuple[Scored, pa.RecordBatch]]:
    return kept.beside(own.blocks(), names)


def _groups(first: Measured, kept: KeptColumns, column: str | None) -> _Groups:
    if not column:
        return repeat(None)
    return (group_hashes(rows[column]) for _, rows in _beside(first, kept, [column]))


def _add_difference(
    model: Model, name: str, own: Measured, first: Measured, groups: _Groups
) -> None:
    if own.skipped_digest != first.skipped_digest:
        if name == MAIN:
            model.note("It skips other rows than the first model, so the two are not compared.")
        return
    pairs = zip(own.blocks(), first.blocks(), strict=True)
    has_same_labels = all(np.array_equal(a.labels, b.labels, equal_nan=True) for a, b in pairs)
    if own.label.task != first.label.task:
        if name == MAIN:
            model.note(
                f"It predicts a {own.label.task} outcome, and the first model a {first.label.task} "
                "one, so the two are not compared. Put first the model to compare it with."
            )
        return
    if not has_same_labels:
        key = "data.label" if name == MAIN else f"data.tasks.{name}"
        model.note(
            f"Its {key} gives other labels than the first model's, so the two are not compared. "
            f"To judge all on one outcome, add --set {key}=..."
        )
        return
    difference = own.metrics.setdefault("difference", {})
    found = _binary_errors(own, first, groups) if own.task.is_binary else _rmse_error(own, first)
    for key, error in found.items():
        if error is not None:
            gap = own.metrics[key] - first.metrics[key]
            difference |= {key: gap, f"{key}_standard_error": error}


def _binary_errors(own: Measured, first: Measured, groups: _Groups) -> dict[str, float | None]:
    comparison = Comparison(own.task)
    for ours, theirs, hashes in zip(own.blocks(), first.blocks(), groups, strict=False):
        comparison.add(replace(theirs, scores=ours.scores), theirs.scores, hashes)
    compared = comparison.finish()
    return {
        "auc": compared.auc_error,
        "grouped_auc": compared.grouped_auc_error,
        "log_loss": compared.loss_error,
    }


def _rmse_error(own: Measured, first: Measured) -> dict[str, float | None]:
    """By the delta method. `Comparison` has the error of the squares' difference."""
    squares = weight = 0.0
    for pair in zip(own.blocks(), first.blocks(), strict=True):
        ours, theirs = (rows.take(own.task.known(rows.labels)) for rows in pair)
        a, b = (
            (errors(own.task, rows) - rmse**2) / (2 * rmse or 1)
            for rows, rmse in ((ours, own.metrics["rmse"]), (theirs, first.metrics["rmse"]))
        )
        squares += float(np.square((a - b) * theirs.weights).sum())
        weight += float(theirs.weights.sum(dtype=np.float64))
    return {"rmse": squares**0.5 / (weight or 1)}


def _as_json(tasks: dict[str, Measured], notes: list[str] | None) -> Json:
    others = {name: own.metrics for name, own in tasks.items() if name != MAIN}
    more = {"tasks": others, "warnings": notes}
    return tasks[MAIN].metrics | {key: own for key, own in more.items() if own}


def _tables(by_model: dict[str, dict[str, Measured]], group_by: str | None) -> list[Table]:
    """One for each outcome."""
    tables: dict[tuple[str, str, type], Table] = {}
    for model, tasks in by_model.items():
        for name, own in tasks.items():
            title = f"Label {own.label.column}" if name == MAIN else f"Task {name}"
            empty = Table(title, own.task, group_by if name == MAIN else None, [])
            table = tables.setdefault((name, title, type(own.task)), empty)
            table.entries.append(Entry(model, own.metrics, own.curves))
    return list(tables.values())
