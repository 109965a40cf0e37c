"""One model's pass over the rows: its metrics, and its scores on disk for the comparison."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrflow import progress, storage
from ctrflow.arrays import to_numpy
from ctrflow.config.outcomes import MAIN, Label
from ctrflow.errors import UserError, listed
from ctrflow.etl.profile import ColumnStats
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.outcomes import scored_by_task
from ctrflow.evaluation.ranking import Scored
from ctrflow.measure.breakdown import KeptColumns
from ctrflow.measure.model import Model
from ctrflow.measure.own_time import with_own_time
from ctrflow.measure.rows import LabelledFiles
from ctrflow.readers.cells import TARGET
from ctrflow.readers.provenance import record_of, trained_on
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import WEIGHT, task_column
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json

_BLOCK_ROWS = 1 << 18
_ROW = np.dtype([(name, "<f4") for name in ("labels", "scores", "weights")])


@dataclass(frozen=True)
class Measured:
    """One task of one model."""

    task: TaskSpec
    label: Label
    metrics: Metrics
    curves: Json
    file: Path
    skipped_digest: str  # of the bad rows' places

    def blocks(self) -> Iterator[Scored]:
        with self.file.open("rb") as stream:
            while len(rows := np.fromfile(stream, _ROW, _BLOCK_ROWS)):
                yield Scored(*(rows[name].copy() for name in _ROW.names or ()))


def measure_model(
    model: Model, files: LabelledFiles, scratch: Path, kept: KeptColumns
) -> dict[str, Measured]:
    """By task, the first of which is called `label`. `kept` gets the columns that `files` keep."""
    predictor, seen, settings = model.predictor, ColumnStats(), files.settings
    main, *others = predictor.info.model.features.tasks
    tasks = [main, *(task for task in others if task.name in files.spec.tasks)]
    columns = {task.name: TARGET if task is main else task_column(task.name) for task in tasks}
    measurements = {task.name: Measurement(task) for task in tasks}
    paths = {task.name: scratch / str(at) for at, task in enumerate(tasks)}
    weighed: set[str] = set()  # the tasks of which a row counts
    with ExitStack() as stack:
        streams = {name: stack.enter_context(path.open("wb")) for name, path in paths.items()}
        stack.callback(kept.close)
        size = sum(file.source.size for file in files.files)
        advance = stack.enter_context(progress.track(f"measure: {model.name}", size))
        for rows, known in with_own_time(model, files, advance):
            scores = predictor.score(rows, seen, known)
            if files.kept:
                kept.add(predictor.transform.derive(rows, known=known))
            labels = {name: to_numpy(rows[column]) for name, column in columns.items()}
            batch = Batch({}, {}, labels, to_numpy(rows[WEIGHT]) if settings.weight else None)
            matrix = np.stack([scores[task.name] for task in tasks], axis=1)
            for name, own in scored_by_task(tasks, batch, matrix).items():
                measurements[name].add(own)
                if own.weights[main.known(own.labels)].any():
                    weighed.add(name)
                np.rec.fromarrays([own.labels, own.scores, own.weights], _ROW).tofile(streams[name])
    if main.name not in weighed:
        raise UserError(
            f"The weight {settings.weight} is 0 in every row. Fix that column, or add --set "
            "data.weight=null to count all rows alike."
        )
    for text in predictor.surprises(seen):
        model.note(text[0].upper() + text[1:])
    _note_doubts(model, files)
    measured = {}
    for task in tasks:
        metrics, curves = measurements[task.name].finish()
        name = MAIN if task is main else task.name
        label = settings.label if task is main else settings.tasks[name]
        if task.name not in weighed:
            value = "a weight and a value" if metrics["rows"] else "a value"
            model.note(f"No row has {value} in {label.column}, so task {name} is not measured.")
            continue
        if task is main and "note" in metrics:
            model.note(f"{metrics['note']} Measure on more rows, or check data.label.")
        measured[name] = Measured(
            task, label, metrics, curves, paths[task.name], files.skipped_digest
        )
    return measured


def _note_doubts(model: Model, files: LabelledFiles) -> None:
    pairs = zip(files.files, files.counts, strict=True)
    records = [record_of(file, range(rows), None) for file, rows in pairs if rows]
    if seen := trained_on(model.predictor.info.model.lineage.files, records):
        names = listed((storage.shown(file.path) for file in seen), 3)
        model.note(f"It trained on rows of {names}, so it measures better than on new rows.")
    if files.skipped:
        model.note(f"{files.skipped:,} bad row(s) are left out, since data.bad_rows is skip.")
    brought = set.intersection(*(set(file.layout.header) for file in files.files))
    dated = [name for name in model.predictor.info.joined_by_day if name not in brought]
    if dated and not files.dated_joins:
        model.note(
            f"All rows get {listed(dated)} from its export's side table, and not from that of "
            "their own day. If the table is newer than the rows, it may reflect their labels. To "
            "avoid that, give its run folder and rows with a time, or add those columns."
        )
