"""Whether an incremental run goes on from the champion, or starts anew."""

from datetime import date

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.models.files import INDEX, SavedModel
from ctrflow.models.spec import Series
from ctrflow.runs.folder import RunFolder
from ctrflow.runs.plan import Days, Parent, ParentModel
from ctrflow.stages import days, fingerprints
from ctrflow.tracking.registry import Version
from ctrflow.training.snapshots import MANIFEST


class _CannotGoOnError(Exception):
    """Its text completes "it starts anew, since"."""


def choose_start(
    config: Config, folder: RunFolder, champion: Version | None, architectures: dict[str, str]
) -> Days:
    if not config.daily.incremental:
        return days.last_days(config)
    try:
        parent, series = _parent(config, folder, champion, architectures)
        lacking = [
            day for day in days.eligible_days(config, series.days[0]) if day not in series.days
        ]
        _refuse_by_date(config, series, lacking)
    except _CannotGoOnError as reason:
        return days.last_days(config).model_copy(update={"rebuild_reason": str(reason)})
    return Days(train=lacking, newest=config.daily.newest_day(), parent=parent)


def series_of(name: str, chosen: Days, compatibility: str, table_rows: dict[str, int]) -> Series:
    if chosen.parent is None:
        return Series(
            days=chosen.train,
            compatibility=compatibility,
            rebuilt_on=chosen.newest,
            rebuilt_rows=table_rows,
        )
    parent = chosen.parent.models[name]
    assert parent.spec.lineage.series is not None
    series = parent.spec.lineage.series
    update = {"days": sorted([*series.days, *chosen.train]), "earlier_steps": parent.steps}
    return series.model_copy(update=update)


def holds_transform(run_folder: UPath, fingerprint: str) -> bool:
    path = run_folder / "etl/transform/transform.json"
    return path.is_file() and storage.read_json(path)["fingerprint"] == fingerprint


def _parent(
    config: Config, folder: RunFolder, champion: Version | None, architectures: dict[str, str]
) -> tuple[Parent, Series]:
    if config.daily.rebuild:
        raise _CannotGoOnError("that was asked for")
    if champion is None:
        raise _CannotGoOnError("there is no champion")
    it, tags = f"version {champion.number}", champion.tags
    if tags.get("out") == str(folder.root):
        raise _CannotGoOnError(f"{it} lies in this run's own folder; give each day another --out")
    root = storage.locate(tags["out"]) if "out" in tags else None

    def saved(name: str) -> SavedModel | None:
        path = root / f"train/{name}/model" if root else None
        return SavedModel(path) if path and (path / INDEX).is_file() else None

    with storage.reaching(root or ""):
        own = saved(tags.get("model", ""))
    if root is None or own is None or own.digest != tags.get("weights"):
        raise _CannotGoOnError(f"the weights of {it} are no longer in {root}")
    if (series := own.spec.lineage.series) is None or not (own.folder / MANIFEST).is_file():
        raise _CannotGoOnError(f"{it} was trained without daily.incremental")
    if not holds_transform(root, own.spec.features.transform):
        raise _CannotGoOnError(f"the transform of {it} is no longer in {root}")
    models = {}
    for name in config.models:
        model = saved(name)
        if model is None or model.spec.features.transform != own.spec.features.transform:
            raise _CannotGoOnError(f"the run of {it} has no model {name}")
        kept = model.spec.lineage.series
        if not kept or kept.compatibility != fingerprints.of_series(config, name, architectures):
            raise _CannotGoOnError(f"the features or model {name} have changed since {it}")
        steps = storage.read_json(root / f"train/{name}/summary.json")["best_step"]
        models[name] = ParentModel(
            digest=model.digest, spec=model.spec, steps=kept.earlier_steps + steps
        )
    _refuse_by_size(config, own.spec.features.tables, series)
    return Parent(version=champion.number, folder=str(root), models=models), series


def _refuse_by_size(config: Config, rows: dict[str, int], series: Series) -> None:
    for table in config.vocabulary_tables:
        cap = config.etl.categorical_options(table).max_size
        if cap and series.rebuilt_rows[table] < cap <= rows[table]:
            raise _CannotGoOnError(f"table {table} has grown to etl.max_size, {cap:,} rows")
    now, then = sum(rows.values()), sum(series.rebuilt_rows.values())
    if now > then and now >= config.daily.max_growth * then:
        raise _CannotGoOnError(
            f"the tables have grown from {then:,} to {now:,} rows (daily.max_growth)"
        )


def _refuse_by_date(config: Config, series: Series, lacking: list[str]) -> None:
    if series.days[-1] > days.last_training_day(config):
        raise _CannotGoOnError(f"the champion has trained on later days, up to {series.days[-1]}")
    if excluded := sorted(set(series.days) & set(config.daily.exclude)):
        raise _CannotGoOnError(f"the champion has trained on {excluded[0]}, which is now excluded")
    if not lacking:
        raise _CannotGoOnError("the champion has trained on all these days")
    age = date.fromisoformat(config.daily.newest_day()) - date.fromisoformat(series.rebuilt_on)
    if age.days >= config.daily.rebuild_every_days:
        raise _CannotGoOnError(
            f"the last rebuild was {age.days} days ago (daily.rebuild_every_days)"
        )
