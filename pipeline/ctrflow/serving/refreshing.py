"""A copy of an export with newer side tables and a newer snapshot. Its weights stay as they are."""

import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.damage import COPY_AGAIN, reporting
from ctrflow.config import DataConfig, EtlConfig
from ctrflow.errors import UserError, listed
from ctrflow.etl.bulk import BulkTransform
from ctrflow.etl.executor import Executor
from ctrflow.etl.past import replay
from ctrflow.etl.past.rows import Rows, identities
from ctrflow.etl.past.seen import NewRows, SeenRows
from ctrflow.etl.past.state import State, StateInfo, source_digest, write_snapshot_info
from ctrflow.etl.past.sweep import Fold, Sweep
from ctrflow.etl.side_tables import read_side_table
from ctrflow.readers.dated_tables import inspect_side_table
from ctrflow.readers.layout import column_types
from ctrflow.serving.repository import Export, renew_checksums
from ctrflow.serving.session import Session
from ctrflow.serving.verification import ROLES, SAMPLE_REQUEST, read_sample
from ctrflow.transform.checksums import checksums_of
from ctrflow.transform.past import Past
from ctrflow.transform.request import RequestTransform
from ctrflow.transform.saved import JOINS
from ctrflow.transform.snapshot import SNAPSHOT
from ctrflow.transform.spec import Join, TransformSpec

_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Update:
    """What a refresh brings."""

    logs: replay.Logs
    last_day: str  # of a dated side table
    at: float | None  # a time in the period of the new snapshot. By default, the newest row's


@dataclass(frozen=True)
class Refreshed:
    export: Export
    digest: str  # of its side tables and snapshot
    changes: list[str]  # empty if it equals its source


def snapshot_of(export: Export) -> StateInfo | None:
    folder = export.transform / SNAPSHOT
    with reporting(COPY_AGAIN):
        return StateInfo.read(folder) if folder.is_dir() else None


def refresh_export(
    source: Export, repository: Path, data: DataConfig, etl: EtlConfig, update: Update
) -> Refreshed:
    """`source` has been verified. The copy is version 1 in the empty folder `repository`."""
    info, export = source.read_info(), Export(repository, source.name)
    spec = TransformSpec.load(source.transform)
    _refuse_other_config(data, spec, info.model.features.label)
    for role in ROLES:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source.folder(role), export.folder(role), ignore=ignored)
    changes = _renew_side_tables(export.transform, spec, data, update.last_day)
    if spec.past:
        changes += _renew_snapshot(source.transform, export.transform, spec.past, data, etl, update)
    renew_checksums(export.transform)
    sample = RequestTransform(export.transform).encode(
        read_sample(export.folder() / SAMPLE_REQUEST)
    )
    export.write_configs(info)
    scores = Session(export.onnx).score(sample).tolist()
    export.write_info(info.model_copy(update={"sample_scores": scores}))
    snapshot = snapshot_of(export)
    digest = storage.fingerprint(
        checksums_of(export.transform / JOINS), snapshot and snapshot.digest
    )
    return Refreshed(export, digest, changes)


def _refuse_other_config(data: DataConfig, spec: TransformSpec, label: str) -> None:
    if not (spec.past or spec.joins):
        raise UserError(
            "The model has no side table, counter or history, so there is nothing to refresh. "
            "Train it with data.past or data.joins."
        )
    if spec.past and label != data.label.column:
        raise UserError(
            f"The model counts the label {label}, and data.label is {data.label.column}. Use the "
            "config that it was trained with."
        )


def _renew_side_tables(folder: Path, spec: TransformSpec, data: DataConfig, day: str) -> list[str]:
    ours, changes = [Join(join.key, column_types(data, join.take)) for join in data.joins], []
    for at, join in enumerate(spec.joins):
        if join not in ours:
            raise UserError(
                f"The model joins {listed(join.columns)} by {listed(join.keys)}, and no entry of "
                "data.joins does just that. Use the config that it was trained with."
            )
        index, target = ours.index(join), folder / JOINS / str(at)
        side = read_side_table(data, index, inspect_side_table(data, index, [day]), _BLOCK_BYTES)
        earlier = checksums_of(target)
        replace(side, columns={name: side.columns[name] for name in join.columns}).save(target)
        if checksums_of(target) != earlier:
            changes.append(f"data.joins.{index} now has {len(side.keys.values):,} keys")
    return changes


def _renew_snapshot(
    source: Path, target: Path, past: Past, data: DataConfig, etl: EtlConfig, update: Update
) -> list[str]:
    start, executor = State(source / SNAPSHOT, StateInfo.read(source / SNAPSHOT)), Executor(etl)
    read = set(start.info.sources)
    logs = [
        (origin, file) for origin, file in update.logs if source_digest(file.source) not in read
    ]
    transform, seen, added = BulkTransform(target), start.seen(), 0
    new = NewRows(seen)
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        sweep = Sweep.of(
            past, UPath(scratch), replay.estimated_rows(logs), start, executor.task_bytes
        )
        scattered = sweep.scatter_state(start)
        blocks = replay.derived_blocks(transform, data, logs, executor.partition_size)
        for number, (origin, _, columns) in enumerate(blocks):
            rows = Rows.of(past, columns, data, origin)
            block = SeenRows.of(rows.seconds, identities(columns, transform.spec.inputs, data))
            is_new = new.among(block)
            seen.add(SeenRows(block.rows.compress(is_new)))
            rows = replace(rows, weights=rows.weights * is_new)
            scattered.add(sweep.scatter(f"log{number}", rows, asks=False))
            added += int(is_new.sum())
        if new.too_old:
            progress.say(
                f"refresh: {new.too_old:,} row(s) up to {_shown(new.since)} are too old to be told "
                "from those that are counted, and are left out"
            )
        period = _period(past, start.info.period, scattered.newest, update.at)
        if not added and period == start.info.period:
            return []
        shutil.rmtree(folder := target / SNAPSHOT)
        sweep.run(executor, scattered, {folder: Fold(period)})
    sources = [*start.info.sources, *(source_digest(file.source) for _, file in logs)]
    write_snapshot_info(folder, StateInfo.of(past, period, scattered.newest), seen, sources)
    return [f"{added:,} new row(s)", f"the snapshot is that of {_shown(period * past.every)}"]


def _period(past: Past, stored: int, newest: float, at: float | None) -> int:
    """Rows that the period's snapshot does not hold yet wait in it for a later refresh."""
    if at is None:
        current = min(past.first_to_hold(np.array(newest)), past.period_of(np.array(time.time())))
        return max(int(current), stored)
    if (asked := int(past.period_of(np.array(at)))) < stored:
        raise UserError(
            f"--at lies before the model's snapshot, of {_shown(stored * past.every)}, and rows "
            "cannot be taken out of that. Give a later time, or refresh an older model."
        )
    return asked


def _shown(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
