"""A model's counters and histories, as of each measured row's own time.

The measured rows are counted on top of an earlier past: the export's snapshot if they all follow
it, and else the logs of the model's run. Either way a row sees only earlier periods.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import to_numpy
from ctrflow.artifacts.damage import REBUILD, reading
from ctrflow.artifacts.plan import FROZEN_CONFIG, read_plan
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.config import DataConfig, EtlConfig
from ctrflow.config.data import SPLITS
from ctrflow.config.loading import load_config
from ctrflow.config.outcomes import Label
from ctrflow.errors import UserError
from ctrflow.etl.bulk import Columns
from ctrflow.etl.executor import Executor
from ctrflow.etl.past import replay
from ctrflow.etl.past.events import joined
from ctrflow.etl.past.rows import Rows, identities
from ctrflow.etl.past.seen import SEEN_ROW, NewRows, SeenRows
from ctrflow.etl.past.state import CARRIED, NEWEST, State, StateInfo, stored_info
from ctrflow.etl.past.sweep import Scattered, Sweep
from ctrflow.measure.model import Model
from ctrflow.measure.rows import BLOCK_BYTES, LabelledFiles
from ctrflow.progress import Advance
from ctrflow.readers.cells import SECONDS
from ctrflow.readers.reader import inspect_files
from ctrflow.transform.past import Past
from ctrflow.transform.snapshot import SNAPSHOT

_REMEDY = "To count earlier logs, add --set data.train=LOGS."
_LEAST_GAP = 86_400  # seconds. Logs may well pause for a night


@dataclass(frozen=True)
class _Earlier:
    """What the measured rows are counted on top of."""

    data: DataConfig  # how `logs` are read
    logs: replay.Logs = field(default_factory=list)
    state: State | None = None
    listed: SeenRows = field(default_factory=SeenRows.none)  # the state's rows that may come again
    start: float = -np.inf  # older rows count as of this time


def with_own_time(
    model: Model, files: LabelledFiles, advance: Advance
) -> Iterator[tuple[pa.RecordBatch, Columns]]:
    """Each block of rows, with its features of the past and its own days' joined columns."""
    transform = model.predictor.transform
    if not (past := transform.spec.past):
        yield from ((rows, files.joined(rows)) for rows in files.blocks(advance))
        return
    times = (to_numpy(rows[SECONDS]) for rows in files.blocks())
    spans = np.array([(own.min(), own.max()) for own in times])
    first, last, executor = float(spans.min()), float(spans.max()), Executor(EtlConfig())
    model.spans_periods = len(np.unique(past.period_of(np.array([first, last])))) > 1
    with ExitStack() as stack:
        scratch = UPath(stack.enter_context(tempfile.TemporaryDirectory(prefix="ctrflow-")))
        earlier, counted = _earlier(model, past, files, first, stack), _as_counted(model, files)
        count = replay.estimated_rows(earlier.logs) + sum(files.counts)
        sweep = Sweep.of(past, scratch, count, earlier.state, executor.task_bytes)
        scattered, again = Scattered(), [earlier.listed.rows]
        if earlier.state:
            days = {file.day for _, file in earlier.logs if file.day}
            scattered = sweep.scatter_state(earlier.state, days)

        def listed(columns: Columns, data: DataConfig) -> SeenRows:
            hashes = identities(columns, transform.spec.inputs, data)
            return SeenRows.of(to_numpy(columns[SECONDS]), hashes)

        def not_before_the_start(rows: Rows) -> Rows:
            return replace(rows, seconds=np.maximum(rows.seconds, earlier.start))

        blocks = replay.derived_blocks(transform, earlier.data, earlier.logs, BLOCK_BYTES)
        for number, (origin, _, columns) in enumerate(blocks if earlier.logs else ()):
            logged = Rows.of(past, columns, earlier.data, origin)
            scattered.add(sweep.scatter(f"log{number}", logged, asks=False))
            is_inside = (logged.seconds >= first) & (logged.seconds <= last)
            again.append(listed(columns, earlier.data).rows.compress(is_inside))
        _note_gap(model, past, scattered.newest, first)
        new, data = NewRows(SeenRows(joined(again, SEEN_ROW))), counted.settings.as_data()
        for number, columns in enumerate(counted.derived()):
            own = not_before_the_start(Rows.of(past, columns, data, "test"))
            own = replace(own, weights=own.weights * new.among(listed(columns, data)))
            scattered.add(sweep.scatter(f"own{number}", own, asks=False))
        for number, columns in enumerate(files.derived()):
            asking = not_before_the_start(Rows.of(past, columns, data, None))
            scattered.add(sweep.scatter(f"asked{number}", asking, asks=True))
        sweep.run(executor, scattered, {})
        for number, rows in enumerate(files.blocks(advance)):
            yield rows, files.joined(rows) | sweep.gather(f"asked{number}", number)


def _as_counted(model: Model, files: LabelledFiles) -> LabelledFiles:
    """Counters go on counting the model's own label, though it be judged on another."""
    judged = files.settings.label
    own = Label.model_validate(model.labelling["label"]) if model.labelling else judged
    if own == judged or (own.column == judged.column and not (own.is_number and judged.is_number)):
        return files  # the same outcome, perhaps spelt otherwise
    settings = files.settings.model_copy(update={"label": own, "tasks": {}})
    try:
        return LabelledFiles(model, settings, [file.source for file in files.files])
    except UserError:  # the rows have it under another name
        return files


def _earlier(
    model: Model, past: Past, files: LabelledFiles, first: float, stack: ExitStack
) -> _Earlier:
    transform, data = model.predictor.transform, files.settings.as_data()
    if paths := files.settings.train:
        spec = replay.log_spec(data, transform.spec)
        found = inspect_files(list(map(storage.absolute, paths)), spec, "data.train", data.zone)
        return _Earlier(data, [("train", file) for file in found])
    snapshot = State(transform.folder / SNAPSHOT, StateInfo.read(transform.folder / SNAPSHOT))
    period, start = int(past.period_of(np.array(first))), past.start_of(snapshot.info.period)
    if period >= snapshot.info.period:
        return _Earlier(data, state=snapshot, listed=snapshot.seen())
    is_unseen = first > snapshot.info.newest
    with suppress(UserError):
        if run := model.run_folder:
            is_refreshed = snapshot.info.newest > StateInfo.read(run / "etl" / NEWEST).newest
            if not (is_refreshed and is_unseen) and (logs := _of_run(run, past, period, stack)):
                return logs
    if is_unseen:
        model.note(
            f"Its snapshot is that of {_shown(start)}, and no earlier one can be had. The rows "
            "before that time get this one, which holds none of them but is fresher than a "
            f"server's would have been. {_REMEDY}"
        )
        return _Earlier(data, state=snapshot, listed=snapshot.seen(), start=start)
    model.note(
        f"Its snapshot holds rows up to {_shown(snapshot.info.newest)}, and these begin at "
        f"{_shown(first)}, so it may hold their labels and is not used. Its run's logs cannot be "
        "counted again either. Its counters and histories therefore start empty, and it may "
        f"measure worse than it is. {_REMEDY}"
    )
    return _Earlier(data)


def _of_run(run: UPath, past: Past, period: int, stack: ExitStack) -> _Earlier | None:
    """The run's logs, after a dated run's stored state if that is from before `period`."""
    if not (plan := read_plan(RunFolder(run))):
        return None
    logs = [(origin, file) for origin in SPLITS for file in plan.inputs.get(origin, [])]
    state = None
    if plan.days:
        for folder in (str(run), *([plan.days.past.folder] if plan.days.past else [])):
            info = stored_info(folder)
            if info and info.period <= period and Past.of(info.past) == past:
                stored = storage.locate(folder) / "etl" / CARRIED
                state = State.open(stack.enter_context(reading(stored, REBUILD)))
                logs = [(origin, file) for origin, file in logs if file.day not in info.folded_days]
                break
        if not state and plan.days.past:  # the days before its own are folded too far, or gone
            return None
    for _, file in logs:
        file.source.check_unchanged()
    return _Earlier(load_config(str(run / FROZEN_CONFIG)).data, logs, state)


def _note_gap(model: Model, past: Past, newest: float, first: float) -> None:
    due = past.start_of(int(past.period_of(np.array(first))), past.delay)
    if np.isfinite(newest) and due - newest >= max(past.every, _LEAST_GAP) - past.every / 2:
        model.note(
            f"The past that it knows ends at {_shown(newest)}, and these rows begin at "
            f"{_shown(first)}. Its counters and histories lack any rows in between. {_REMEDY}"
        )


def _shown(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
