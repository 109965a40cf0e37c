"""Which stored counters and histories a dated run continues, so that it reads no older day."""

from ctrflow import progress, storage
from ctrflow.artifacts.damage import REBUILD, reporting
from ctrflow.artifacts.plan import PastStart, TrainingDays
from ctrflow.config import Config
from ctrflow.config.daily import shifted
from ctrflow.daily.days import days_read, eligible_days, first_training_day
from ctrflow.etl.job import Carry
from ctrflow.etl.past.state import StateInfo, stored_info
from ctrflow.runs import fingerprints
from ctrflow.tracking.registry import Registry


def with_past(
    config: Config, registry: Registry, days: TrainingDays, pinned: TrainingDays | None
) -> TrainingDays:
    """A rerun keeps the `pinned` choice, though the champion may by now be its own model."""
    if not config.data.past:
        return days
    parent = days.parent and days.parent.folder
    settings = fingerprints.of_past(config.data), config.daily.rebuild, config.daily.exclude
    chosen_by = storage.fingerprint(settings, days.train, days.newest, parent)
    if pinned and pinned.past_chosen_by == chosen_by:
        start = pinned.past
    elif config.daily.rebuild:
        start = None
    else:
        champion = registry.champion()
        start = _start(config, days, parent or (champion.tags.get("out") if champion else None))
    return days.model_copy(update={"past": start, "past_chosen_by": chosen_by})


def continuable(config: Config, folder: str) -> StateInfo | None:
    """The state in a run folder, if its keys mean what the config's do."""
    with reporting(REBUILD):
        info = stored_info(folder)
    return info if info and info.settings == fingerprints.of_past(config.data) else None


def carry_of(config: Config, days: TrainingDays | None) -> Carry | None:
    if not (days and config.data.past):
        return None
    first_open = first_training_day(config.data, config.daily)
    read, settings = days_read(config.daily, days), fingerprints.of_past(config.data)
    return Carry(days.past, settings, read, config.daily.exclude, first_open)


def _start(config: Config, days: TrainingDays, folder: str | None) -> PastStart | None:
    info = continuable(config, folder) if folder else None
    if not (folder and info):
        return None
    is_past = max(info.folded_days, default="") < days.newest
    if not is_past or not {*days.train, *config.daily.exclude}.isdisjoint(info.folded_days):
        return None
    after = shifted(max([*info.folded_days, *info.open_days]), 1)
    if gap := [d for d in eligible_days(config.data, config.daily, after) if d < days.train[0]]:
        progress.warn(
            f"the champion's counters and histories lack {gap[0]} to {gap[-1]}, which this run "
            "does not read either. To count those days, raise daily.train_days for one run."
        )
    return PastStart(folder=folder, digest=info.digest)
