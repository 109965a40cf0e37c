"""Check the config against the files, and pin both. Mistakes surface here, before heavy work."""

import time
from typing import TYPE_CHECKING

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.plan import FROZEN_CONFIG, Plan, frozen_digest, read_plan, write_plan
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.config import Config
from ctrflow.config.loading import frozen_text
from ctrflow.config.model_checks import implied_architecture
from ctrflow.config.remote import pool_problems
from ctrflow.errors import UserError, listed
from ctrflow.notes import is_scheduled
from ctrflow.planning.inputs import inspect_inputs
from ctrflow.planning.out_folder import holds_the_champion, inspect_out_folder
from ctrflow.planning.requirements import inspect_architectures
from ctrflow.runs import fingerprints
from ctrflow.training.hyperparameters import DEFAULTS_VERSION

if TYPE_CHECKING:
    from ctrflow.runs.run import Run
    from ctrflow.tracking.runs import TrackedRun


def plan(config: Config, out: UPath, *, keeps_inputs: bool = False) -> "Run":
    """With `keeps_inputs`, the files stay pinned unless a setting that decides a result changes."""
    for warning in config.warnings(is_scheduled=is_scheduled()):
        progress.warn(warning)
    folder = RunFolder(out)
    with storage.reaching(out):
        earlier = inspect_out_folder(folder, config.models)
    architectures = inspect_architectures(config)
    kept = earlier if keeps_inputs and earlier and _matches(config, earlier) else None
    # Mistakes in the files show before MLflow's slow import, unless the days depend on it.
    is_dated = config.data.is_dated
    inputs = kept.inputs if kept else None if is_dated else inspect_inputs(config, folder, None)

    from ctrflow.daily.corrected_days import set_aside
    from ctrflow.daily.data_check import champion_reference
    from ctrflow.daily.warm_start import choose_days
    from ctrflow.runs.mlflow_pages import first_name
    from ctrflow.runs.run import Run
    from ctrflow.tracking.registry import Registry
    from ctrflow.tracking.runs import TrackedRun
    from ctrflow.tracking.store import TrackingStore

    store = TrackingStore.of(config)
    for problem in pool_problems(config, str(out), store.public_uri) if is_scheduled() else ():
        raise UserError(problem)
    registry = Registry(store, config.registered_model)
    earlier_days = earlier.days if earlier else None
    days = choose_days(config, registry, architectures, earlier_days) if is_dated else None
    inputs = inputs or inspect_inputs(config, folder, days)
    reference = champion_reference(config, registry)
    with folder.lock("plan", wait=True):
        earlier = read_plan(folder)
        fingerprint = fingerprints.of_plan(config, inputs, architectures, days)
        if earlier and earlier.fingerprint != fingerprint and config.is_incremental:
            champion = registry.champion()
            if champion and champion.tags.get("out") == str(out):
                if not _matches(config, earlier):  # it is not only the files that have changed
                    raise holds_the_champion(out, champion.number)
                set_aside(folder, registry, champion)
        tracked = TrackedRun.find(store, earlier.mlflow_run_id) if earlier else None
        if tracked and earlier and earlier.fingerprint != fingerprint:
            if tracked.status == "RUNNING":  # nothing will finish it now
                tracked.set_status("KILLED")
            tracked = None
        if tracked is None:
            experiment = config.tracking.experiment or config.name
            tracked = TrackedRun.create(store, experiment, first_name(config.name, days))
        text, defaults_version = frozen_text(config), DEFAULTS_VERSION
        if earlier and earlier.fingerprint == fingerprint:  # its checkpoints must still fit
            defaults_version = earlier.defaults_version
        pinned = Plan(
            name=config.name,
            planned_at=time.time(),
            fingerprint=fingerprint,
            inputs=inputs,
            architectures=architectures,
            days=days,
            reference=reference,
            tracking_uri=store.public_uri,
            mlflow_run_id=tracked.id,
            config_digests=[storage.fingerprint(text), frozen_digest(folder)],
            defaults_version=defaults_version,
        )
        with storage.reaching(out):
            write_plan(folder, pinned, text)
    _announce(config, folder, pinned, tracked)
    return Run(config, folder, pinned, tracked)


def reopen(config: Config, out: UPath) -> "Run":
    """The run as it was planned, without another look at its inputs."""
    from ctrflow.runs.run import Run
    from ctrflow.tracking.runs import TrackedRun
    from ctrflow.tracking.store import TrackingStore

    folder = RunFolder(out)
    pinned = read_plan(folder)
    if pinned is None or not _matches(config, pinned):
        return plan(config, out)
    store = TrackingStore.of(config)
    tracked: TrackedRun | None = TrackedRun(store, pinned.mlflow_run_id)
    with store.unless_down():
        tracked = TrackedRun.find(store, pinned.mlflow_run_id)
    if tracked is None:
        raise UserError(
            f"This run was planned with MLflow at {pinned.tracking_uri}, and {store.public_uri} "
            "does not have it. Set MLFLOW_TRACKING_URI and CTRFLOW_HOME alike for all stages, or "
            "run `ctrflow plan` again."
        )
    return Run(config, folder, pinned, tracked)


def _matches(config: Config, pinned: Plan) -> bool:
    """Whether the config would give this plan, with the files that it pinned."""
    own = fingerprints.of_plan(config, pinned.inputs, pinned.architectures, pinned.days)
    return pinned.fingerprint == own


def _announce(config: Config, folder: RunFolder, pinned: Plan, tracked: "TrackedRun") -> None:
    from ctrflow.runs.mlflow_pages import charted_metric
    from ctrflow.tracking import views

    views.set_up(tracked, charted_metric(config), is_daily=bool(pinned.days))
    sections = {"name", "seed", "data", "evaluation", "export"}
    tracked.log_parameters(
        config.model_dump(include=sections | ({"daily"} if pinned.days else set()))
        | {"etl": fingerprints.etl_settings(config), "day": pinned.days and pinned.days.newest}
        | {
            "models": {
                name: own.model_dump(exclude_unset=True) for name, own in config.models.items()
            }
        }
    )
    tracked.set_tag("ctrflow.out", str(folder.root))
    tracked.log_file(folder / FROZEN_CONFIG)
    sizes = [file.source.size for files in pinned.inputs.values() for file in files]
    found = f"{len(sizes)} input file(s), {progress.size(sum(sizes))}"
    progress.say(f"plan: {found if sizes else 'synthetic batches'}")
    for name, files in pinned.inputs.items():
        parts = (file.source.part for file in files if file.source.part)
        if read := sorted({f"{part.snapshot} of {part.table}" for part in parts}):
            tracked.set_tag(f"ctrflow.table.{name}", listed(read))
            progress.say(f"plan: data.{name} is {listed(read, 3)}")
    for name, model in config.models.items():
        if notice := implied_architecture(f"models.{name}", model):
            progress.say(f"plan: {notice}")
    if pinned.days:
        tracked.set_tag("ctrflow.start", pinned.days.describe())
        progress.say(f"plan: {pinned.days.describe()}")
