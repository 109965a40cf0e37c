"""After a run, however it ended: look at the champion's age, and remove old run folders."""

from datetime import UTC, datetime

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.checkpoint_folders import CheckpointFolders
from ctrflow.artifacts.plan import FROZEN_CONFIG, PLAN, Plan, read_plan
from ctrflow.artifacts.run_folder import CHECKPOINTS, RunFolder
from ctrflow.config import Config
from ctrflow.daily.corrected_days import REPLACED
from ctrflow.errors import UserError
from ctrflow.tracking.registry import CHAMPION, Registry


def tidy(config: Config, out: UPath) -> list[str]:
    """Returns the alerts."""
    if not (config.daily.keep_runs or config.daily.max_champion_age_days):
        return []
    registry = Registry.of(config)
    if config.daily.keep_runs:
        _remove_old_runs(config.name, registry, out, config.daily.keep_runs)
    champion, limit = registry.champion(), config.daily.max_champion_age_days
    if not limit or champion is None or "promoted_at" not in champion.tags:
        return []
    age = datetime.now(UTC) - datetime.fromisoformat(champion.tags["promoted_at"])
    if (days := age.total_seconds() / 86_400) <= limit:
        return []
    alert = (
        f"The champion of {config.name}, version {champion.number}, is {days:.1f} days old, and "
        f"daily.max_champion_age_days is {limit:g}. Look at why later runs were not promoted."
    )
    progress.warn(alert)
    return [alert]


def _remove_old_runs(pipeline: str, registry: Registry, out: UPath, keep: int) -> None:
    plans = _runs_beside(out, pipeline, registry)
    newest = sorted(plans, key=lambda folder: plans[folder].planned_at)[-keep:]
    needed = {str(out), *newest, *_folders_of_aliases(registry)}
    for name in newest:  # a run that may yet be retried needs what it starts from
        if (days := plans[name].days) and not storage.locate(f"{name}/promote").exists():
            needed |= {start.folder for start in (days.parent, days.past) if start}
    needed |= {name.rpartition(f"/{REPLACED}/")[0] for name in needed}
    for name in sorted(plans.keys() - needed):
        folder = RunFolder(storage.locate(name))
        try:
            with folder.idle():
                for model in folder.root.glob(f"train/*/{CHECKPOINTS}"):
                    for checkpoint in (checkpoints := CheckpointFolders(model, "")).newest_first():
                        checkpoints.remove(checkpoint)
                folder.clear(then=[FROZEN_CONFIG, PLAN])
            folder.remove_remains()
            progress.say(f"tidy: removed {storage.shown(name)}")
        except UserError as error:
            progress.warn(f"{storage.shown(name)} stays. {error}")


def _runs_beside(out: UPath, pipeline: str, registry: Registry) -> dict[str, Plan]:
    """Those of this pipeline and this registry."""
    out.fs.invalidate_cache()
    plans = {}
    for folder in out.parent.iterdir() if out.parent.is_dir() else ():
        try:
            is_link = storage.is_local(folder) and folder.is_symlink()
            plan = read_plan(RunFolder(folder)) if folder.is_dir() and not is_link else None
        except UserError:  # the user's, or a later release's
            continue
        if plan and (plan.name, plan.tracking_uri) == (pipeline, registry.store.public_uri):
            plans[str(folder)] = plan
    return plans


def _folders_of_aliases(registry: Registry) -> set[str]:
    state = registry.alias_state()
    numbers = {*state.aliases.values(), state.hold["from"] if state.hold else None}
    champion = registry.find(state.aliases.get(CHAMPION))
    trained = (
        registry.find(int(champion.tags.get("refresh_of", champion.number))) if champion else None
    )
    for version in filter(None, (champion, trained)):
        numbers |= {int(n) for n in map(version.tags.get, ("previous", "contender")) if n}
    return {version.tags.get("out", "") for version in map(registry.find, numbers) if version}
