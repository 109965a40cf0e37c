"""A planned run in words: its date, the rows of each split, and how its training starts."""

from collections.abc import Iterator

from ctrflow.artifacts.plan import Plan
from ctrflow.config import Config
from ctrflow.config.daily import shifted
from ctrflow.config.data import Synthetic
from ctrflow.errors import listed

_USES = {"train": "training", "valid": "validation", "test": "testing"}


def overview(config: Config, plan: Plan) -> Iterator[str]:
    """With `TrainingDays.describe`, which has the start of an incremental run."""
    if plan.days:
        yield f"the run's date is {config.daily.date}"
    yield splits(config, plan)
    if not config.is_incremental:
        reason = "daily.incremental is off" if plan.days else "data.train has no {date}"
        yield f"no warm start, since {reason}"


def splits(config: Config, plan: Plan) -> str:
    rows = {use: _rows_of(split, config, plan) for split, use in _USES.items()}
    return "; ".join(f"{use} on {text}" for use, text in rows.items() if text)


def _rows_of(split: str, config: Config, plan: Plan) -> str | None:
    data, files = config.data, plan.inputs.get(split, [])
    if days := sorted({file.day for file in files if file.day}):
        return _spans(days)
    if isinstance(given := getattr(data, split), Synthetic):
        return f"{given.synthetic:,} synthetic rows"
    if given:
        return f"{len(files):,} file(s) of data.{split}"
    if share := data.held_out_shares.get(split):
        how = "by time" if data.split.by == "time" else "at random"
        return f"{100 * share:g}% of those rows, held out {how}"
    return None


def _spans(days: list[str]) -> str:
    """An excluded day leaves a gap."""
    firsts = [day for day in days if shifted(day, -1) not in days]
    lasts = [day for day in days if shifted(day, 1) not in days]
    return listed(a if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True))
