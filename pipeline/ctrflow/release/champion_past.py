"""The champion's counters, histories and joined columns, as of each held-out row's own time.

Its export has only the newest snapshot, which may hold those very rows, or be days old.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import from_plain_text, to_numpy
from ctrflow.artifacts.damage import REBUILD, reading, reporting
from ctrflow.config.data import SPLITS
from ctrflow.etl.bulk import Columns
from ctrflow.etl.executor import Executor
from ctrflow.etl.past import replay
from ctrflow.etl.past.rows import Rows
from ctrflow.etl.past.state import CARRIED, NEWEST, State, StateInfo, stored_info
from ctrflow.etl.past.sweep import Scattered, Sweep
from ctrflow.readers.cells import SECONDS
from ctrflow.readers.times import parse_times
from ctrflow.release.champion_rows import is_canonical
from ctrflow.runs.run import Run
from ctrflow.serving.predictor import Predictor
from ctrflow.tracking.registry import Version
from ctrflow.transform.past import Past

RawRows = Callable[[], Iterator[pa.RecordBatch]]


def with_own_time(
    run: Run, champion: Predictor, version: Version, raw: RawRows
) -> Iterator[pa.RecordBatch]:
    """The raw rows, with the champion's own features of the past in place of this run's."""
    if not (past := champion.transform.spec.past):
        return raw()
    folder = _continued(run, past, version)
    has_same_keys = bool(champion.transform.spec.canonical) == is_canonical(run)
    if has_same_keys and _has_the_same(run, past, folder):
        return raw()
    return _replayed(run, champion, past, folder, raw)


def known_of(run: Run, champion: Predictor, rows: pa.RecordBatch) -> Columns:
    spec = champion.transform.spec
    known = {name: rows[name] for name in spec.past_features}
    for name in spec.joined.keys() & set(run.config.data.joined_by_day):
        if name in spec.vectors or name in run.config.data.vectors:
            is_alike = getattr(rows[name].type, "list_size", 0) == spec.vector_lengths.get(name)
            known |= {name: rows[name]} if is_alike else {}
            continue
        if (spec.joined[name] == "number") != (name in run.config.data.dense):
            continue
        is_number = spec.joined[name] == "number"
        known[name] = pa.array(to_numpy(rows[name])) if is_number else from_plain_text(rows[name])
    return known


def _continued(run: Run, past: Past, version: Version) -> str | None:
    """The champion's run folder, if its stored state leads up to this run's days."""
    days, folder = run.plan.days, version.tags.get("out")
    with reporting(REBUILD):
        info = stored_info(folder) if days and folder else None
    is_usable = info and days and max(info.folded_days, default="") < days.train[0]
    return folder if info and is_usable and Past.of(info.past) == past else None


def _has_the_same(run: Run, past: Past, folder: str | None) -> bool:
    if not run.config.data.past:
        return False
    ours = Past.of(StateInfo.read(run.folder / "etl" / NEWEST).past)
    start = run.plan.days.past if run.plan.days else None
    is_same_start = folder in (None, str(run.folder.root), start and start.folder)
    has_keys = all(key in ours.counters for key in past.counters)
    return is_same_start and has_keys and replace(ours, counters=past.counters) == past


def _replayed(
    run: Run, champion: Predictor, past: Past, folder: str | None, raw: RawRows
) -> Iterator[pa.RecordBatch]:
    data, transform, executor = run.config.data, champion.transform, Executor(run.config.etl)
    logs = [(origin, file) for origin in SPLITS for file in run.plan.inputs.get(origin, [])]
    time = replay.log_time(data, transform.spec, logs)
    with ExitStack() as stack:
        scratch = UPath(stack.enter_context(tempfile.TemporaryDirectory(prefix="ctrflow-")))
        start, scattered = None, Scattered()
        if folder:
            stored = storage.locate(folder) / "etl" / CARRIED
            start = State.open(stack.enter_context(reading(stored, REBUILD)))
        sweep = Sweep.of(past, scratch, replay.estimated_rows(logs), start, executor.task_bytes)
        if start:
            scattered = sweep.scatter_state(start, {file.day for _, file in logs if file.day})
        blocks = replay.derived_blocks(transform, data, logs, executor.partition_size)
        for number, (origin, _, columns) in enumerate(blocks):
            counted = Rows.of(past, columns, data, origin)
            scattered.add(sweep.scatter(f"log{number}", counted, asks=False))
        for number, rows in enumerate(raw()):
            columns = transform.derive(champion.read_frame(rows))
            columns[SECONDS] = pa.array(parse_times(rows[time.column].fill_null(""), time))
            asking = Rows.of(past, columns, data, None)
            scattered.add(sweep.scatter(f"asked{number}", asking, asks=True))
        sweep.run(executor, scattered, {})
        for number, rows in enumerate(raw()):
            found = sweep.gather(f"asked{number}", number)
            for name in past.histories:
                found[name] = found[name].dictionary.take(found[name].indices)
            yield pa.record_batch(dict(zip(rows.schema.names, rows.columns, strict=True)) | found)
