"""Train one model, and keep the weights that did best on the validation rows."""

import math
from functools import partial

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import CHECKPOINTS, Manifest, StepResult
from ctrflow.daily.data_check import refuse_stopped_data
from ctrflow.daily.warm_start import daily_lineage_of
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError, listed
from ctrflow.models.spec import ModelSpec
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.schema.lineage import Lineage
from ctrflow.stages.convert import convert
from ctrflow.storage import Json
from ctrflow.tracking.runs import TrackedRun
from ctrflow.training.hyperparameters import Hyperparameters, with_version_1_defaults
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launchers import led_launch
from ctrflow.training.model_spec import new_spec, warm_start_spec
from ctrflow.training.monitor import monitoring
from ctrflow.training.pytorch import start as pytorch
from ctrflow.training.stopping import StopRequest, deferred_stop
from ctrflow.training.tensorflow import start as tensorflow


def train(run: Run, name: str) -> Manifest:
    config, encoded, step = run.config.models[name], run.folder / "etl", f"train/{name}"
    etl, dataset = run.encoded(), Dataset.load(encoded)
    if "valid" not in dataset.splits:
        run.tracked.set_status("FAILED")
        raise UserError("No row is held out. Add rows, raise data.split.valid, or set data.valid.")
    if not run.is_catching_up:
        refuse_stopped_data(run)
    spec, rows, parent = _spec(run, name, dataset), dataset.splits["train"].rows, run.plan.parent
    earlier, settings = run.plan.parent_of(name), _settings(run, name, dataset)
    settings = settings.model_copy(update={"id_dropout": spec.lineage.id_dropout})
    tracked = run.tracked.child(name)
    parameters = _parameters(run, name, spec) | settings.model_dump()

    def make(work: UPath) -> StepResult:
        for warning in settings.warnings(f"models.{name}"):
            progress.warn(warning)
        if config.learning_rate and config.decay_steps is None and not settings.decay_steps:
            progress.say(
                f"train {name}: the rate stays at {config.learning_rate:g}. To let it decay, set "
                f"models.{name}.decay_steps."
            )
        if settings.drop_last and rows < settings.batch_size:
            progress.warn(f"models.{name}.drop_last has no effect: the rows fill no batch.")
        if parent and not earlier:
            progress.warn(
                f"the run of version {parent.version} has no model {name}, so it starts from "
                "scratch on the new days alone. For an even race, set daily.rebuild: true."
            )
        job = TrainingJob(
            name=name,
            config=config,
            spec=spec,
            settings=settings,
            seed=run.config.seed,
            training_fingerprint=fingerprints.of_checkpoints(
                run.config, name, run.plan, etl, spec, settings
            ),
            encoded=str(encoded),
            checkpoints=str(run.folder / step / CHECKPOINTS),
            model=str(work / "model"),
            keeps_state=run.config.is_incremental,
            parent=f"{parent.folder}/{step}/model" if parent and earlier else None,
        )
        with (
            tracked.store.in_background() as later,
            monitoring(
                job,
                lambda metrics, at_step: later(partial(tracked.log_metrics, metrics, "/", at_step)),
                lambda plan: later(partial(tracked.log_json, plan, "placement.json")),
            ) as emit,
            deferred_stop() as stop,
        ):
            later(partial(tracked.log_parameters, parameters))
            summary = _start(job, emit, stop)
        if _is_on(run, name, "target_statistics", by_default=not spec.features.position):
            summary |= _add_statistics(job)
        storage.copy_tree(encoded / "transform", work / "model" / "transform")
        storage.write_json(work / "history.json", {"points": summary.pop("history")})
        storage.write_json(work / "placement.json", summary.pop("placement"))
        storage.write_json(work / "summary.json", summary)
        line = f"{summary['rows_per_second']:,.0f} rows/s; best at step {summary['best_step']:,}"
        line += f"; stopped early at step {summary['steps']:,}" if summary["stopped_early"] else ""
        return StepResult({"model": StoredModel(work / "model").digest}, {"summary": line})

    def record(manifest: Manifest) -> None:
        tracked.log_parameters(parameters)
        _record(tracked, run.folder / step, manifest)
        tracked.set_tag("ctrflow.data_digest.train", spec.lineage.data_digest)

    fingerprint = fingerprints.of_training(run.config, name, run.plan, etl)
    manifest = run.step(step, fingerprint, make, record, tracked)
    if not run.is_catching_up:
        convert(run, name)
    return manifest


def _start(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    if launch := led_launch():
        return launch.lead(job, emit, stop)
    start = pytorch.start if job.config.backend == "torch" else tensorflow.start
    return start(job, emit, stop)


def _add_statistics(job: TrainingJob) -> Json:
    from ctrflow.training.target_statistics.fitting import add_target_statistics

    # Counters do the same work, but only for the label.
    is_counted = job.spec.features.counters and not job.config.target_statistics
    if not (tasks := job.spec.tasks[1:] if is_counted else job.spec.tasks):
        return {}
    changes = add_target_statistics(job, tasks)
    further = {f" of task {task}": own for task, own in changes.get("task_statistics", {}).items()}
    for of, found in ({"": changes.get("statistics")} | further).items():
        if found:
            keys, share = listed(("+".join(key) for key in found["keys"]), 12), found["share"]
            progress.say(f"train {job.name}: target statistics{of} by {keys}; share {share:g}")
    return changes


def _is_on(run: Run, name: str, key: str, *, by_default: bool = True) -> bool:
    """A switch of the model. A run that was planned before it existed ends without it."""
    config = run.config.models[name]
    usual = getattr(config.network_class.defaults, key) and run.plan.defaults_version >= 3
    return bool(usual and by_default if (given := getattr(config, key)) is None else given)


def _settings(run: Run, name: str, dataset: Dataset) -> Hyperparameters:
    config, earlier = run.config.models[name], run.plan.parent_of(name)
    features, rows, valid = dataset.features, dataset.splits["train"].rows, dataset.splits["valid"]
    if run.plan.defaults_version == 1:
        config = with_version_1_defaults(config, rows, is_warm=earlier is not None)
    if earlier:
        return Hyperparameters.warm_start(config, rows, earlier.spec.lineage.rows, earlier.steps)
    columns = len(features.specs)
    clicks = valid.rows * valid.label_mean if features.tasks[0].is_binary else math.inf
    return Hyperparameters.resolve(config, rows, columns=columns, held_out_clicks=clicks)


def _spec(run: Run, name: str, dataset: Dataset) -> ModelSpec:
    lineage = Lineage(
        data_digest=dataset.digests["train"],
        files=dataset.read.get("train", []),
        rows=dataset.splits["train"].rows,
        id_dropout=_is_on(run, name, "id_dropout", by_default=not dataset.features.counters),
    )
    if days := run.plan.days:
        compatibility = fingerprints.of_daily_lineage(run.config, name, run.plan.architectures)
        series = daily_lineage_of(name, days, compatibility, dataset.features.tables)
        lineage = lineage.model_copy(update={"series": series})
    config = run.config.models[name]
    if parent := run.plan.parent_of(name):
        return warm_start_spec(config, dataset, lineage, parent.spec, parent.digest)
    is_able = config.network_class.is_multi_task and run.plan.defaults_version >= 3
    return new_spec(config, dataset, lineage, may_use_log_link=is_able)


def _parameters(run: Run, name: str, spec: ModelSpec) -> Json:
    config = run.config.models[name]
    keys = {"architecture", "backend", "pooling", "epochs", *config.architecture_keys}
    resolved = spec.architecture.model_dump(include=keys)
    return {"model": name, "seed": run.config.seed} | config.model_dump(include=keys) | resolved


def _record(tracked: TrackedRun, folder: UPath, manifest: Manifest) -> None:
    # The model, or the steps before a checkpoint, may come from another MLflow run, or from a
    # time when MLflow was down.
    points = storage.read_json(folder / "history.json")["points"]
    curves = {curve for point in points for curve in point} - {"step"}
    logged = {curve: tracked.logged_steps(f"curve/{curve}") for curve in curves}
    for point in points:
        if lacking := {
            k: point[k] for k in curves & point.keys() if point["step"] not in logged[k]
        }:
            tracked.log_metrics({"curve": lacking}, "/", point["step"])
    summary = storage.read_json(folder / "summary.json")
    totals = {key: summary[key] for key in ("rows_per_second", "steps", "best_step")}
    tracked.log_metrics(totals | {"train_seconds": manifest.seconds})
    for key in ("device", "workers"):  # tags, since they may differ between attempts
        tracked.set_tag(f"ctrflow.{key}", str(summary[key]))
    tracked.log_file(folder / "summary.json")
    tracked.log_file(folder / "placement.json")
