"""What each step's result depends on. Nothing that only changes its speed is among that."""

from typing import TYPE_CHECKING

from ctrflow.artifacts.plan import Plan, TrainingDays
from ctrflow.artifacts.run_folder import Manifest
from ctrflow.config import Config, DataConfig, etl, model
from ctrflow.readers.layout import Inputs
from ctrflow.storage import Json, fingerprint

if TYPE_CHECKING:
    from ctrflow.models.spec import ModelSpec
    from ctrflow.training.hyperparameters import Hyperparameters


def etl_settings(config: Config) -> Json:
    settings = config.etl.model_dump(exclude={*etl.RESOURCE_KEYS, "columns"})
    overrides = {
        name: own.model_dump(exclude_unset=True) for name, own in config.etl.columns.items()
    }
    return settings | {"columns": overrides}


def model_settings(config: Config, name: str) -> Json:
    own = config.models[name]
    return own.model_dump(exclude=model.RESOURCE_KEYS) | _fixed_keys(own)


def _fixed_keys(own: model.ModelConfig) -> Json:
    """To a search, a default that is written out differs from one that is left out."""
    return {"fixed": sorted(own.model_fields_set - model.RESOURCE_KEYS)} if own.search else {}


def of_etl(config: Config, inputs: Inputs, days: TrainingDays | None) -> str:
    versions = {
        name: [(f.source.path, f.source.member, f.source.size, f.source.version) for f in files]
        for name, files in inputs.items()
    }
    settings = config.data.model_dump(), etl_settings(config), config.kept_columns
    carrying = config.daily.max_carried if config.is_incremental else None
    extended = days and days.parent and (days.parent.features.transform, days.parent.may_grow)
    continued = (
        [days.past and days.past.digest, config.daily.train_days]
        if days and config.data.past
        else []
    )
    return fingerprint(config.seed, settings, versions, carrying, extended, *continued)


def of_past(data: DataConfig) -> str:
    """What gives stored counters and histories their meaning."""
    keys = {"past", "label", "categorical", "integer", "crosses", "missing"}
    joins = [(join.key, join.take) for join in data.joins]
    time = [data.time and data.time.features, *([] if data.zone == "UTC" else [data.zone])]
    return fingerprint(data.model_dump(include=keys), joins, *time)


def of_daily_lineage(config: Config, name: str, architectures: dict[str, str]) -> str:
    """What gives a model's weights and its optimizer's state their meaning."""
    settings, data = config.models[name], config.data
    roles = {"label", "dense", "categorical", "multi_valued", "integer", "time", "crosses", "past"}
    roles |= {"sequences", "vectors", "position"}  # a task may be added; see `daily.warm_start`
    features = data.model_dump(include={*roles, "missing", "model_size"}), data.logit_offset
    joins = [(join.key, join.take) for join in data.joins]
    shape = settings.architecture_keys - {"dropout"}
    keys = {*shape, "architecture", "backend", "pooling", "optimizer"}
    etl = {key: value for key, value in etl_settings(config).items() if key != "also_write"}
    own = settings.model_dump(include=keys), settings.optimizer_of_tables, architectures.get(name)
    search = settings.search  # its winner decides the shape
    tuned = [search.model_extra, _fixed_keys(settings)] if search else []
    return fingerprint(features, joins, etl, own, *tuned)


def of_days(config: Config, architectures: dict[str, str]) -> str:
    series = {name: of_daily_lineage(config, name, architectures) for name in config.models}
    return fingerprint(
        _daily_settings(config), config.data.model_dump(include={"train", "valid", "tasks"}), series
    )


def _daily_settings(config: Config) -> Json:
    unrelated = {"wait_hours", "max_champion_age_days", "keep_runs"}
    return config.daily.model_dump(exclude=unrelated) if config.data.is_dated else {}


def of_training(config: Config, name: str, plan: Plan, encoded: Manifest) -> str:
    return fingerprint(_origin(config, name, plan, encoded), model_settings(config, name))


def of_search(config: Config, name: str, plan: Plan, encoded: Manifest, space: str) -> str:
    """Searches that share it run the same trials, so a longer one resumes from a shorter one."""
    settings = config.models[name].model_dump(exclude={*model.RESOURCE_KEYS, "search"})
    return fingerprint(_origin(config, name, plan, encoded), settings, plan.defaults_version, space)


def of_checkpoints(
    config: Config,
    name: str,
    plan: Plan,
    encoded: Manifest,
    spec: "ModelSpec",
    settings: "Hyperparameters",
) -> str:
    """Runs that share it take the same steps, so one can resume from the other's checkpoint."""
    each_step = settings.model_dump(
        exclude={"patience"} if settings.keeps_last else {"steps", "patience"}
    )
    return fingerprint(
        _origin(config, name, plan, encoded), spec.architecture.model_dump(), each_step
    )


def _origin(config: Config, name: str, plan: Plan, encoded: Manifest) -> object:
    return (
        config.seed,
        config.models[name].backend,
        encoded.digests["training"],
        plan.architectures.get(name),
        plan.days and (plan.days.train, config.is_incremental),
        (parent := plan.parent_of(name)) and parent.digest,
    )


def of_evaluation(config: Config, encoded: Manifest, trained: Manifest) -> str:
    # The digests leave out the columns that are kept for evaluation alone.
    kept = encoded.fingerprint if config.kept_columns else None
    breakdown = config.evaluation.group_by, config.slices, kept
    without = [] if config.evaluation.importance else ["importance"]
    return fingerprint(encoded.digests, trained.digests, breakdown, *without)


def of_selection(evaluated: dict[str, Manifest]) -> str:
    return fingerprint({name: manifest.fingerprint for name, manifest in evaluated.items()})


def of_export(config: Config, selected: Manifest, encoded: Manifest) -> str:
    reading = config.data.file_options().model_dump()
    snapshot = [encoded.digests["past"]] if config.data.past else []
    return fingerprint(
        config.name, config.export.model_dump(), reading, selected.digests, *snapshot
    )


def of_plan(
    config: Config, inputs: Inputs, architectures: dict[str, str], days: TrainingDays | None
) -> str:
    models = {name: model_settings(config, name) for name in config.models}
    others = config.model_dump(include={"name", "evaluation", "export", "tracking"})
    return fingerprint(
        of_etl(config, inputs, days), models, architectures, others, _daily_settings(config)
    )
