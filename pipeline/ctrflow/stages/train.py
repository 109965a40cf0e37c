"""Train one model, and keep the weights that did best on the validation rows."""

from functools import partial

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import CHECKPOINTS, Manifest, StepResult
from ctrflow.config import ModelConfig
from ctrflow.config.search_checks import with_settings
from ctrflow.models.spec import ModelSpec
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.stages import search
from ctrflow.stages.convert import convert
from ctrflow.storage import Json
from ctrflow.tracking.runs import TrackedRun
from ctrflow.training.monitor import monitoring
from ctrflow.training.stopping import deferred_stop
from ctrflow.tuning import jobs


def train(run: Run, name: str) -> Manifest:
    config, encoded, step = run.config.models[name], run.folder / "etl", f"train/{name}"
    etl, dataset = run.encoded(), jobs.dataset_of(run)
    if tuned := search.search_for_training(run, name):
        config = with_settings(config, tuned.settings)
    planned = jobs.job_of(run, name, config, dataset, run.folder / step / CHECKPOINTS)
    spec, settings, rows = planned.spec, planned.settings, dataset.splits["train"].rows
    parent, earlier = run.plan.parent, run.plan.parent_of(name)
    tracked = run.tracked.child(name)
    parameters = _parameters(run, name, config, spec) | settings.model_dump()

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
        job = planned.model_copy(update={"model": str(work / "model")})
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
            summary = jobs.start(job, emit, stop)
        summary |= jobs.add_statistics(run, job)
        if tuned:
            tuned.write(work)
        storage.copy_tree(encoded / "transform", work / "model" / "transform")
        storage.write_json(work / "history.json", {"points": summary.pop("history")})
        storage.write_json(work / "placement.json", summary.pop("placement"))
        storage.write_json(work / "summary.json", summary)
        line = f"{summary['rows_per_second']:,.0f} rows/s; best at step {summary['best_step']:,}"
        line += f"; stopped early at step {summary['steps']:,}" if summary["stopped_early"] else ""
        return StepResult({"model": StoredModel(work / "model").digest}, {"summary": line})

    def record(manifest: Manifest) -> None:
        tracked.log_parameters(parameters)
        if tuned:
            search.record(run, name, tuned)
        _record(tracked, run.folder / step, manifest)
        tracked.set_tag("ctrflow.data_digest.train", spec.lineage.data_digest)

    fingerprint = fingerprints.of_training(run.config, name, run.plan, etl)
    manifest = run.step(step, fingerprint, make, record, tracked)
    if not run.is_catching_up:
        convert(run, name)
    return manifest


def _parameters(run: Run, name: str, config: ModelConfig, spec: ModelSpec) -> Json:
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
    _tell_steps_apart(tracked, points, summary)
    for key in ("device", "workers"):  # tags, since they may differ between attempts
        tracked.set_tag(f"ctrflow.{key}", str(summary[key]))
    tracked.log_file(folder / "summary.json")
    tracked.log_file(folder / "placement.json")


def _tell_steps_apart(tracked: TrackedRun, points: list[Json], summary: Json) -> None:
    """MLflow's tables show a curve's last point, which need not be that of the kept weights."""
    kept, last = summary["best_step"], summary["steps"]
    for name, step in (("kept_step", kept), ("last_step", last)):
        own = {k: v for point in points if point["step"] == step for k, v in point.items()}
        tracked.log_metrics({name: {k: own[k] for k in own if k.startswith("valid_")}}, "/")
    tracked.describe(
        "steps",
        f"The weights of step {kept:,} of {last:,} were kept, and `valid_*` and `test_*` measure "
        "the model that has them. `curve/*` follows the training, so a table shows its last step. "
        "`kept_step/*` and `last_step/*` are the curve's points at those two steps.",
    )
