"""Check the config against the files, and pin both. Mistakes surface here, before heavy work."""

from typing import TYPE_CHECKING

from upath import UPath

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.loading import frozen_text
from ctrflow.errors import UserError
from ctrflow.runs.folder import RunFolder
from ctrflow.runs.plan import FROZEN_CONFIG, Plan, frozen_digest, read_plan, write_plan
from ctrflow.stages import fingerprints
from ctrflow.stages.inputs import inspect_inputs
from ctrflow.stages.model_setup import inspect_architectures

if TYPE_CHECKING:
    from ctrflow.stages.run import Run


def plan(config: Config, out: UPath) -> "Run":
    for warning in config.warnings():
        progress.warn(warning)
    folder = RunFolder(out)
    with storage.reaching(out):
        _refuse_foreign_files(config, folder)
    inputs, architectures = inspect_inputs(config, folder), inspect_architectures(config)

    from ctrflow.stages.run import Run
    from ctrflow.tracking.runs import TrackedRun
    from ctrflow.tracking.store import Store

    store = Store(config.tracking.uri)
    _ = store.client  # before anything is written
    with folder.lock("plan", wait=True):
        earlier = read_plan(folder)
        fingerprint = fingerprints.of_plan(config, inputs, architectures)
        tracked = TrackedRun.find(store, earlier.mlflow_run_id) if earlier else None
        if tracked and earlier and earlier.fingerprint != fingerprint:
            if tracked.status == "RUNNING":  # nothing will finish it now
                tracked.set_status("KILLED")
            tracked = None
        if tracked is None:
            experiment = config.tracking.experiment or config.name
            tracked = TrackedRun.create(store, experiment, config.name)
        text = frozen_text(config)
        pinned = Plan(
            fingerprint=fingerprint,
            inputs=inputs,
            architectures=architectures,
            tracking_uri=store.public_uri,
            mlflow_run_id=tracked.id,
            config_digests=[storage.fingerprint(text), frozen_digest(folder)],
        )
        with storage.reaching(out):
            write_plan(folder, pinned, text)
    tracked.log_parameters(
        config.model_dump(include={"name", "seed", "data", "export"})
        | {"etl": fingerprints.etl_settings(config)}
    )
    tracked.set_tag("ctrflow.out", str(out))
    tracked.log_file(folder / FROZEN_CONFIG)
    sizes = [file.source.size for files in inputs.values() for file in files]
    found = f"{len(sizes)} input file(s), {progress.size(sum(sizes))}"
    progress.say(f"plan: {found if sizes else 'synthetic batches'}")
    return Run(config, folder, pinned, tracked)


def reopen(config: Config, out: UPath) -> "Run":
    """The run as it was planned, without another look at its inputs."""
    from ctrflow.stages.run import Run
    from ctrflow.tracking.runs import TrackedRun
    from ctrflow.tracking.store import Store

    folder = RunFolder(out)
    pinned = read_plan(folder)
    expected = pinned and fingerprints.of_plan(config, pinned.inputs, pinned.architectures)
    if pinned is None or pinned.fingerprint != expected:
        return plan(config, out)
    store = Store(config.tracking.uri)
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


def _refuse_foreign_files(config: Config, folder: RunFolder) -> None:
    if folder.root.is_file():
        raise UserError(f"--out {folder.root} is a file. Give a folder.")
    read_plan(folder)
    per_model = [f"{stage}/{name}" for stage in ("train", "evaluate") for name in config.models]
    for step in ("etl", *per_model, "select", "export", "promote"):
        folder.refuse_foreign(step)
