"""From a model's settings to its `TrainingJob`, for the `train` stage and for each trial."""

import math
from collections.abc import Callable

from upath import UPath

from ctrflow import progress
from ctrflow.config import ModelConfig
from ctrflow.daily.data_check import refuse_stopped_data
from ctrflow.daily.warm_start import daily_lineage_of
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError, listed
from ctrflow.models.spec import ModelSpec
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.schema.lineage import Lineage
from ctrflow.storage import Json
from ctrflow.training.hyperparameters import Hyperparameters, with_version_1_defaults
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launchers import led_launch
from ctrflow.training.model_spec import new_spec, warm_start_spec
from ctrflow.training.pytorch import start as pytorch
from ctrflow.training.stopping import StopRequest
from ctrflow.training.tensorflow import start as tensorflow


def dataset_of(run: Run) -> Dataset:
    """The encoded rows, if a model may train on them."""
    run.encoded()
    dataset = Dataset.load(run.folder / "etl")
    if "valid" not in dataset.splits:
        run.tracked.set_status("FAILED")
        raise UserError("No row is held out. Add rows, raise data.split.valid, or set data.valid.")
    if not run.is_catching_up:
        refuse_stopped_data(run)
    return dataset


def job_of(
    run: Run, name: str, config: ModelConfig, dataset: Dataset, checkpoints: UPath
) -> TrainingJob:
    """`config` is the model's entry, with any tuned settings. The caller fills in `model`."""
    spec, settings = _spec(run, name, config, dataset), settings_of(run, name, config, dataset)
    settings = settings.model_copy(update={"id_dropout": spec.lineage.id_dropout})
    parent = run.plan.parent if run.plan.parent_of(name) else None
    return TrainingJob(
        name=name,
        config=config,
        spec=spec,
        settings=settings,
        seed=run.config.seed,
        training_fingerprint=fingerprints.of_checkpoints(
            run.config, name, run.plan, run.encoded(), spec, settings
        ),
        encoded=str(run.folder / "etl"),
        checkpoints=str(checkpoints),
        model="",
        keeps_state=run.config.is_incremental,
        parent=f"{parent.folder}/train/{name}/model" if parent else None,
    )


def start(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    if launch := led_launch():
        return launch.lead(job, emit, stop)
    own = pytorch.start if job.config.backend == "torch" else tensorflow.start
    return own(job, emit, stop)


def add_statistics(run: Run, job: TrainingJob, say: Callable[[str], None] = progress.say) -> Json:
    if not _is_on(run, job.config, "target_statistics", by_default=not job.spec.features.position):
        return {}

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
            say(f"train {job.name}: target statistics{of} by {keys}; share {share:g}")
    return changes


def _is_on(run: Run, config: ModelConfig, key: str, *, by_default: bool = True) -> bool:
    """A switch of the model. A run that was planned before it existed ends without it."""
    usual = getattr(config.network_class.defaults, key) and run.plan.defaults_version >= 3
    return bool(usual and by_default if (given := getattr(config, key)) is None else given)


def settings_of(run: Run, name: str, config: ModelConfig, dataset: Dataset) -> Hyperparameters:
    earlier = run.plan.parent_of(name)
    features, rows, valid = dataset.features, dataset.splits["train"].rows, dataset.splits["valid"]
    if run.plan.defaults_version == 1:
        config = with_version_1_defaults(config, rows, is_warm=earlier is not None)
    if earlier:
        return Hyperparameters.warm_start(config, rows, earlier.spec.lineage.rows, earlier.steps)
    columns = len(features.specs)
    clicks = valid.rows * valid.label_mean if features.tasks[0].is_binary else math.inf
    return Hyperparameters.resolve(config, rows, columns=columns, held_out_clicks=clicks)


def _spec(run: Run, name: str, config: ModelConfig, dataset: Dataset) -> ModelSpec:
    lineage = Lineage(
        data_digest=dataset.digests["train"],
        files=dataset.read.get("train", []),
        rows=dataset.splits["train"].rows,
        id_dropout=_is_on(run, config, "id_dropout", by_default=not dataset.features.counters),
    )
    if days := run.plan.days:
        compatibility = fingerprints.of_daily_lineage(run.config, name, run.plan.architectures)
        series = daily_lineage_of(name, days, compatibility, dataset.features.tables)
        lineage = lineage.model_copy(update={"series": series})
    if parent := run.plan.parent_of(name):
        return warm_start_spec(config, dataset, lineage, parent.spec, parent.digest)
    is_able = config.network_class.is_multi_task and run.plan.defaults_version >= 3
    return new_spec(config, dataset, lineage, may_use_log_link=is_able)
