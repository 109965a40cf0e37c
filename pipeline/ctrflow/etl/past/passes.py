"""The ETL's passes for `data.past`, between parsing and encoding."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ctrflow import progress, storage
from ctrflow.artifacts.damage import REBUILD, reading
from ctrflow.config import Config
from ctrflow.config.past import PastConfig, seconds_of
from ctrflow.errors import UserError, listed
from ctrflow.etl import spill
from ctrflow.etl.bulk import Columns, columns_of, hashes_of
from ctrflow.etl.executor import Executor
from ctrflow.etl.job import Carry, EtlJob, Partition
from ctrflow.etl.past import key_choice
from ctrflow.etl.past.rows import Rows, day_number, identities
from ctrflow.etl.past.seen import MOST_ROWS, SeenRows
from ctrflow.etl.past.state import (
    CARRIED,
    NEWEST,
    State,
    StateInfo,
    source_digest,
    write_snapshot_info,
)
from ctrflow.etl.past.sweep import Fold, Scattered, Sweep
from ctrflow.etl.splits import Splitter
from ctrflow.readers.layout import Inputs
from ctrflow.readers.zones import zone_table
from ctrflow.transform.past import History, Past, usual_half_lives

_DAY = 86_400  # seconds
_LONGEST_GAP = 31 * _DAY


def sweep_past(
    job: EtlJob, executor: Executor, splitter: Splitter, partitions: list[Partition], inputs: Inputs
) -> Sweep | None:
    """Stores the newest snapshot, and returns what the partitions gather their features from."""
    if not (settings := job.config.data.past):
        return None
    with _opened(job.carry) as start:
        if start:
            past = Past.of(start.info.past)
        else:
            past = _new_past(job, settings, executor, splitter, partitions)
        past = replace(past, histories=_histories(job.config, settings))
        count = sum(own.rows for own in partitions)
        sweep = Sweep.of(past, job.scratch, count, start, executor.task_bytes)
        scattered, seen = Scattered(), SeenRows.none()
        if start and job.carry:
            scattered = sweep.scatter_state(start, job.carry.replaced(start.info.open_days))
        earlier = start.info if start else None
    waiting: list[SeenRows] = []
    for part, rows in executor.stream("keys", partial(_scatter, job, sweep), partitions):
        scattered.add(part)
        waiting.append(rows)
        if sum(len(own.rows) for own in waiting) >= MOST_ROWS:  # each addition copies all
            seen.add(*waiting)
            waiting.clear()
    seen.add(*waiting)
    if earlier:  # its rows are not listed, and lie before this run's
        oldest = seen.rows["time"].min(initial=np.inf)
        seen.since = max(seen.since, float(np.nextafter(oldest, -np.inf)))
    _store(job, sweep, executor, scattered, earlier, seen, inputs)
    return sweep


@contextmanager
def _opened(carry: Carry | None) -> Iterator[State | None]:
    """The state that a run continues, if any."""
    if not (carry and carry.start):
        yield None
        return
    with reading(storage.locate(carry.start.folder) / "etl" / CARRIED, REBUILD) as folder:
        if (state := State.open(folder)).info.digest != carry.start.digest:
            raise UserError(
                f"This run continues the counters and histories in {carry.start.folder}, which "
                "have been replaced. Run it in a new folder."
            )
        yield state


def _store(
    job: EtlJob,
    sweep: Sweep,
    executor: Executor,
    scattered: Scattered,
    earlier: StateInfo | None,
    seen: SeenRows,
    inputs: Inputs,
) -> None:
    past, events, newest = sweep.past, scattered.total_events(), scattered.newest
    least = earlier.period if earlier else -1 << 62
    periods = _without_the_future(past, np.unique(events["period"]))
    period, newest = (
        max(int(periods[-1]), least),
        min(newest, past.start_of(int(periods[-1]), past.delay) - 1e-3),
    )
    _warn_of_little_past(past, periods)
    with ExitStack() as stack:
        served = stack.enter_context(storage.local_draft(job.out / NEWEST))
        folds = {served: Fold(period)}
        if carry := job.carry:
            carried = stack.enter_context(storage.local_draft(job.out / CARRIED))
            first_open = day_number(carry.first_open_day)
            # The first period that a row of an open day can ask for.
            held = events["period"][events["day"] >= first_open].min()
            asked = held - past.delay // past.every - 2
            folds[carried] = Fold(max(int(asked), least), first_open)
        sweep.run(executor, scattered, folds)
        files = [file for origin in ("train", "valid", "test") for file in inputs.get(origin, [])]
        sources = [source_digest(file.source) for file in files]
        write_snapshot_info(served, StateInfo.of(past, period, newest), seen, sources)
        if carry:
            info = StateInfo.of(past, folds[carried].period, newest, settings=carry.settings)
            days = carry.kept(earlier.open_days if earlier else [])
            info.with_days(earlier, days, carry.first_open_day).write(carried)


def _without_the_future(past: Past, periods: np.ndarray) -> np.ndarray:
    """A row with a wrong time must not date the snapshot, since no refresh could follow that."""
    is_future = periods[1:] > past.first_to_hold(np.array(time.time()))
    for at in np.flatnonzero(is_future & (np.diff(periods) * past.every > _LONGEST_GAP))[:1]:
        progress.warn(
            "some rows are dated far in the future, so the export's snapshot leaves them out. "
            "Check data.time.column."
        )
        return periods[: at + 1]
    return periods


def _warn_of_little_past(past: Past, periods: np.ndarray) -> None:
    if periods[-1] - periods[0] <= past.delay // past.every:
        progress.warn(
            "no row has a past: the logs end before their first snapshot. Lower data.past.every "
            "or data.past.delay, and check data.time.format."
        )
    elif periods[-1] - periods[-2] > past.memory:
        progress.warn(
            "the newest rows follow a pause of more than data.past.forget_after, so the export "
            "forgets all others. Check the logs for a wrong time."
        )


def _histories(config: Config, settings: PastConfig) -> dict[str, History]:
    return {
        name: History(own.of, own.by, own.where, own.length, config.etl.table_of(own.of))
        for name, own in settings.histories.items()
    }


def _new_past(
    job: EtlJob,
    settings: PastConfig,
    executor: Executor,
    splitter: Splitter,
    partitions: list[Partition],
) -> Past:
    every, delay, is_binary = (
        seconds_of(settings.every),
        seconds_of(settings.delay),
        job.config.data.label.spec.is_binary,
    )
    past = Past(
        every, delay, settings.memory, usual_half_lives(every), is_binary, settings.keys, {}
    )
    if not every % _DAY:
        past = replace(past, zone=zone_table(job.config.data.zone))
    if settings.counters != "auto":
        return past
    training = [own for own in partitions if own.origin == "train"]
    parts = executor.map("sampling keys", partial(_sample, job, splitter, past), training)
    keys = key_choice.choose_keys(past, Rows.concatenate(parts))
    progress.say(f"etl: counters by {listed('+'.join(key) for key in keys)}")
    return replace(past, counters=keys)


def _sample(job: EtlJob, splitter: Splitter, past: Past, partition: Partition) -> Rows:
    """By the rows' content, so that the files' order does not matter."""
    data, columns = job.config.data, columns_of(spill.read(partition.parsed(job)))
    rows, share = (
        Rows.of(past, columns, data, "train"),
        key_choice.SAMPLE_ROWS / splitter.input_rows,
    )
    chosen = rows.seconds < min(splitter.cuts.values(), default=np.inf)
    chosen &= _identities(job.config, columns) < share * 2.0**64
    hashes = {name: hashes_of(columns[name])[chosen] for name in (*data.categorical, *data.crosses)}
    return Rows(rows.seconds[chosen], rows.labels[chosen], rows.weights[chosen], hashes, {})


def _scatter(job: EtlJob, sweep: Sweep, partition: Partition) -> tuple[Scattered, SeenRows]:
    columns = columns_of(spill.read(partition.parsed(job)))
    rows = Rows.of(sweep.past, columns, job.config.data, partition.origin, partition.day)
    seen = SeenRows.of(rows.seconds, _identities(job.config, columns))
    return sweep.scatter(partition.name, rows, asks=True), seen


def _identities(config: Config, columns: Columns) -> np.ndarray:
    return identities(columns, config.data.inputs, config.data)
