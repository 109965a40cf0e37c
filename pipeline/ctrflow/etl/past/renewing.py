"""Folding newer logs into an export's snapshot."""

import shutil
import tempfile
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from upath import UPath

from ctrflow import progress
from ctrflow.config import DataConfig, EtlConfig
from ctrflow.config.past import seconds_of
from ctrflow.errors import UserError
from ctrflow.etl.bulk import BulkTransform
from ctrflow.etl.executor import Executor
from ctrflow.etl.past import replay
from ctrflow.etl.past.rows import Rows, identities
from ctrflow.etl.past.seen import NewRows, SeenRows
from ctrflow.etl.past.state import State, StateInfo, source_digest, write_snapshot_info
from ctrflow.etl.past.sweep import Fold, Sweep
from ctrflow.transform.past import Past
from ctrflow.transform.snapshot import SNAPSHOT
from ctrflow.transform.times import USUAL_SECONDS


def renew_snapshot(
    start: State,
    folder: Path,
    data: DataConfig,
    etl: EtlConfig,
    logs: replay.Logs,
    at: float | None,
) -> list[str]:
    """Replaces the copy of `start` in the transform's `folder`, and says what has changed.

    A row that the snapshot does not hold yet is not kept, since its click may still be on its way.
    """
    past, executor, transform = Past.of(start.info.past), Executor(etl), BulkTransform(folder)
    _warn_of_other_settings(past, data)
    latest, read, seen = (
        _latest_period(past, start.info.period, at),
        set(start.info.sources),
        start.seen(),
    )
    logs = [(origin, file) for origin, file in logs if source_digest(file.source) not in read]
    new, counts, unfinished = NewRows(seen), Counter[str](), set()
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        sweep = Sweep.of(
            past, UPath(scratch), replay.estimated_rows(logs), start, executor.task_bytes
        )
        scattered = sweep.scatter_state(start)
        blocks = replay.derived_blocks(
            transform,
            data,
            logs,
            executor.partition_size,
            since_1970=start.info.newest >= USUAL_SECONDS[0],
        )
        for number, (origin, file, columns) in enumerate(blocks):
            rows = Rows.of(past, columns, data, origin)
            block = SeenRows.of(rows.seconds, identities(columns, transform.spec.inputs, data))
            is_due = past.first_to_hold(rows.seconds) <= latest
            is_new = is_due & new.among(block)
            seen.add(SeenRows(block.rows.compress(is_new)))
            counted = replace(rows, weights=rows.weights * is_new)
            scattered.add(sweep.scatter(f"log{number}", counted, asks=False))
            counts.update(new=int(is_new.sum()), due=int(is_due.sum()), early=int((~is_due).sum()))
            unfinished |= set() if is_due.all() else {file.source}
        _say_what_is_left_out(counts, new)
        holding_all = max(int(past.first_to_hold(np.array(scattered.newest))), start.info.period)
        period = int(min(holding_all, latest) if at is None else latest)
        if not counts["new"] and period == start.info.period:
            return []
        shutil.rmtree(folder / SNAPSHOT)
        sweep.run(executor, scattered, {folder / SNAPSHOT: Fold(period)})
    sources = [source_digest(file.source) for _, file in logs if file.source not in unfinished]
    info = StateInfo.of(past, period, scattered.newest)
    write_snapshot_info(folder / SNAPSHOT, info, seen, [*start.info.sources, *sources])
    return [
        f"{counts['new']:,} new row(s)",
        f"the snapshot is that of {_shown(past.start_of(period))}",
    ]


def _latest_period(past: Past, stored: int, at: float | None) -> float:
    """That of `at`, or else the current one. Logs that lie wholly in the future have no bound."""
    now = np.array(time.time())
    current = np.inf if stored > past.first_to_hold(now) else max(int(past.period_of(now)), stored)
    if at is None:
        return current
    if (asked := int(past.period_of(np.array(at)))) < stored:
        raise UserError(
            f"--at lies before the model's snapshot, of {_shown(past.start_of(stored))}, and rows "
            "cannot be taken out of that. Give a later time, or refresh an older model."
        )
    if asked > current:
        raise UserError(f"--at is {_shown(at)}, whose period has not begun. Give an earlier time.")
    return asked


def _warn_of_other_settings(past: Past, data: DataConfig) -> None:
    own = data.past and (seconds_of(data.past.every), seconds_of(data.past.delay), data.past.memory)
    if own != (past.every, past.delay, past.memory):
        progress.warn(
            "the model keeps the data.past that it was trained with, and not the config's."
        )


def _say_what_is_left_out(counts: Counter[str], new: NewRows) -> None:
    reasons = {
        "are counted already": counts["due"] - counts["new"] - new.too_old,
        "are too recent for this snapshot, and must be read again by a later one": counts["early"],
    }
    if new.too_old:
        reasons[f"up to {_shown(new.since)} are too old to be told from counted ones"] = new.too_old
    for reason, rows in reasons.items():
        if rows:
            progress.say(f"refresh: {rows:,} row(s) {reason}")


def _shown(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
