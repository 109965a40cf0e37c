"""Whether an incremental run warm-starts from the champion, or trains from scratch (a rebuild).

If the champion cannot be the parent, the contender is tried: the last model that was also trained
without the champion's weights, and did not replace it. So a rebuild that lost at the gate is not
repeated, and gains a day of data with each run until it wins.
"""

from contextlib import suppress
from datetime import date

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.checkpoint_folders import MANIFEST
from ctrflow.artifacts.damage import REBUILD, reporting
from ctrflow.artifacts.model_files import INDEX, StoredModel
from ctrflow.artifacts.plan import Parent, ParentModel, TrainingDays
from ctrflow.config import Config
from ctrflow.daily import carried_past, days
from ctrflow.errors import UserError
from ctrflow.etl.job import Extension
from ctrflow.readers.layout import outcomes_of
from ctrflow.runs import fingerprints
from ctrflow.schema.lineage import DailyLineage
from ctrflow.tracking.registry import Registry, Version


class _CannotWarmStartError(Exception):
    """Its text completes "training from scratch, since"."""


def choose_days(
    config: Config, registry: Registry, architectures: dict[str, str], pinned: TrainingDays | None
) -> TrainingDays:
    """A rerun keeps the `pinned` start, though the champion may by now be its own model."""
    chosen_by = fingerprints.of_days(config, architectures)
    if pinned and pinned.chosen_by == chosen_by and config.daily.incremental:
        return pinned
    chosen = _choose(config, registry, architectures).model_copy(update={"chosen_by": chosen_by})
    return carried_past.with_past(config, registry, chosen, pinned)


def _choose(config: Config, registry: Registry, architectures: dict[str, str]) -> TrainingDays:
    if not config.daily.incremental:
        return days.last_days(config.data, config.daily)
    champion = registry.champion()
    try:
        return _start_from(config, champion, architectures)
    except _CannotWarmStartError as reason:
        number = champion.tags.get("contender") if champion else None
        contender = registry.find(int(number)) if number else None
        if contender and contender.tags.get("outcome") not in ("rolled back", "retired"):
            with suppress(_CannotWarmStartError):
                start = _start_from(config, contender, architectures)
                return start.model_copy(update={"is_routine": False})
        rebuild = days.last_days(config.data, config.daily)
        return rebuild.model_copy(update={"rebuild_reason": str(reason)})


def _start_from(
    config: Config, version: Version | None, architectures: dict[str, str]
) -> TrainingDays:
    parent = _parent(config, version, architectures)
    data, daily, done = config.data, config.daily, parent.series.days
    lacking = [day for day in days.eligible_days(data, daily, done[0]) if day not in done]
    _refuse_by_date(done, lacking, days.last_training_day(data, daily), daily.exclude)
    if due := _why_a_rebuild_is_due(config, parent):
        rebuild = days.last_days(data, daily)
        return rebuild.model_copy(update={"rebuild_reason": due, "is_routine": True})
    return TrainingDays(train=lacking, newest=daily.newest_day(), parent=parent)


def daily_lineage_of(
    name: str, chosen: TrainingDays, compatibility: str, table_rows: dict[str, int]
) -> DailyLineage:
    if chosen.parent is None:
        return DailyLineage(
            days=chosen.train,
            compatibility=compatibility,
            rebuilt_on=chosen.newest,
            rebuilt_rows=table_rows,
        )
    if (parent := chosen.parent.models.get(name)) is None:
        fresh = {"days": chosen.train, "compatibility": compatibility, "earlier_steps": 0}
        return chosen.parent.series.model_copy(update=fresh)
    lineage = parent.spec.lineage.series
    assert lineage is not None
    update = {
        "days": sorted([*lineage.days, *chosen.train]),
        "earlier_steps": parent.steps,
        "rebuild_lost_on": chosen.parent.series.rebuild_lost_on,
    }
    return lineage.model_copy(update=update)


def parent_transform(parent: Parent) -> Extension:
    """The transform that the ETL of a warm start extends."""
    if not _holds_transform(folder := storage.locate(parent.folder), parent.features.transform):
        raise UserError(
            f"This run warm-starts from version {parent.version}, whose transform is no longer in "
            f"{folder}. Run it in a new folder, or with --set daily.rebuild=true."
        )
    return Extension(folder / "etl", parent.may_grow)


def _holds_transform(run_folder: UPath, fingerprint: str) -> bool:
    path = run_folder / "etl/transform/transform.json"
    return path.is_file() and storage.read_json(path).get("fingerprint") == fingerprint


def _parent(config: Config, champion: Version | None, architectures: dict[str, str]) -> Parent:
    if config.daily.rebuild:
        raise _CannotWarmStartError("that was asked for")
    if champion is None:
        raise _CannotWarmStartError("there is no champion")
    it, tags = f"version {champion.number}", champion.tags
    root = storage.locate(tags["out"]) if "out" in tags else None

    def saved(name: str) -> StoredModel | None:
        path = root / f"train/{name}/model" if root else None
        with reporting(REBUILD):
            return StoredModel(path) if path and (path / INDEX).is_file() else None

    with storage.reaching(root or ""):
        own = saved(tags.get("model", ""))
    if root is None or own is None or own.digest != tags.get("weights"):
        raise _CannotWarmStartError(f"the weights of {it} are no longer in {root}")
    if (lineage := own.spec.lineage.series) is None or not (own.folder / MANIFEST).is_file():
        raise _CannotWarmStartError(f"{it} was trained without daily.incremental")
    if not _holds_transform(root, own.spec.features.transform):
        raise _CannotWarmStartError(f"the transform of {it} is no longer in {root}")
    for task in own.spec.features.outcomes:
        if not any(map(task.means_the_same, outcomes_of(config.data))):
            raise _CannotWarmStartError(f"task {task.name} of {it} has been changed or removed")
    models = {}
    for name in config.models:
        model = saved(name)
        if model is None or model.spec.features.transform != own.spec.features.transform:
            continue  # it failed, or is new. That must not cost the others their weights.
        kept = model.spec.lineage.series
        compatibility = fingerprints.of_daily_lineage(config, name, architectures)
        if not kept or kept.compatibility != compatibility:
            raise _CannotWarmStartError(f"the features or model {name} have changed since {it}")
        steps = storage.read_json(root / f"train/{name}/summary.json")["best_step"]
        models[name] = ParentModel(
            digest=model.digest, spec=model.spec, steps=kept.earlier_steps + steps
        )
    if not models:
        raise _CannotWarmStartError(f"the run of {it} has none of these models")
    if config.data.past and not carried_past.continuable(config, str(root)):
        raise _CannotWarmStartError(f"the counters and histories of {it} are no longer in {root}")
    lost = {"rebuild_lost_on": tags.get("rebuild_lost_on", lineage.rebuild_lost_on)}
    now, then = sum(own.spec.features.tables.values()), sum(lineage.rebuilt_rows.values())
    return Parent(
        version=champion.number,
        folder=str(root),
        features=own.spec.features,
        series=lineage.model_copy(update=lost),
        models=models,
        may_grow=now == then or now < config.daily.max_growth * then,
    )


def _why_a_rebuild_is_due(config: Config, parent: Parent) -> str | None:
    """Once a rebuild has lost at the gate, only age forces the next, so warm starts continue."""
    lineage, rows = parent.series, parent.features.tables
    last = date.fromisoformat(lineage.rebuild_lost_on or lineage.rebuilt_on)
    age = (date.fromisoformat(config.daily.newest_day()) - last).days
    if age >= config.daily.rebuild_every_days:
        return f"the last rebuild was {age} days ago (daily.rebuild_every_days)"
    if lineage.rebuild_lost_on:
        return None
    for table in config.vocabulary_tables:
        cap = config.etl.categorical_options(table).max_size
        if cap and lineage.rebuilt_rows[table] < cap <= rows[table]:
            return f"table {table} has grown to etl.max_size, {cap:,} rows"
    then, now = sum(lineage.rebuilt_rows.values()), sum(rows.values())
    grown = f"the tables have grown from {then:,} to {now:,} rows (daily.max_growth)"
    return None if parent.may_grow else grown


def _refuse_by_date(done: list[str], lacking: list[str], last: str, exclude: list[str]) -> None:
    if done[-1] > last:
        raise _CannotWarmStartError(f"the champion has trained on later days, up to {done[-1]}")
    if day := min(set(done) & set(exclude), default=None):
        raise _CannotWarmStartError(f"the champion has trained on {day}, which is now excluded")
    if not lacking:
        raise _CannotWarmStartError("the champion has trained on all these days")
