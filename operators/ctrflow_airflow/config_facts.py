"""What a config says, as sentences in Markdown.

They leave out all that changes between two parses, such as `daily.date: today`, since each change
would be a new version of the DAG.
"""

from collections.abc import Iterator

from ctrflow.config import Config, DataConfig
from ctrflow.config.daily import DATE_FIELD
from ctrflow.config.data import Synthetic
from ctrflow.config.outcomes import Label
from ctrflow_airflow.markdown import bold, bold_list

_USES = {"train": "Training", "valid": "Validation", "test": "Testing"}
_MODEL_KEYS = ("epochs", "steps", "learning_rate", "batch_size", "workers", "pool")


def inputs(data: DataConfig) -> Iterator[str]:
    for split, use in _USES.items():
        if isinstance(given := getattr(data, split), Synthetic):
            yield f"{use} uses {given.synthetic:,} synthetic rows."
        elif given:
            yield f"{use} reads {bold_list(given)}."
        elif share := data.held_out_shares.get(split):
            how = "by time" if data.split.by == "time" else "at random"
            yield f"{use} uses {100 * share:g}% of the rows, which are held out {how}."
    for join in data.joins:
        table, columns, keys = map(bold_list, (join.path, join.take, join.keys))
        yield f"The side table {table} adds {columns} by {keys}."
    if data.downsample:
        yield f"Training uses {100 * data.downsample.keep_negatives:g}% of the non-clicks."


def days(config: Config) -> Iterator[str]:
    data, daily = config.data, config.daily
    if not data.is_dated:
        return
    delay = f"{_count(daily.delay_days, 'day')} before " if daily.delay_days else ""
    yield f"The newest day is {delay}the run's date, in the time zone {bold(data.zone)}."
    if daily.test_days:
        yield f"Testing uses the newest {_count(daily.test_days, 'day')}."
    last = "the day before the test days" if daily.test_days else "the newest day"
    window = _count(daily.train_days, "day")
    if isinstance(data.valid, list) and DATE_FIELD.search(data.valid[0]):
        yield f"Validation uses {last}, and training from scratch the {window} before it."
    else:
        yield f"Training from scratch uses {window}, up to {last}."
    if daily.incremental and not daily.rebuild:
        yield (
            "A run starts warm from the champion, and trains only on the days that it lacks. It "
            f"trains from scratch after {_count(daily.rebuild_every_days, 'day')}, or when no warm "
            "start is possible."
        )
    else:
        yield "By default, each run trains from scratch."
    if daily.exclude:
        yield f"These days are never read: {bold_list(daily.exclude)}."


def outcomes(data: DataConfig) -> Iterator[str]:
    yield f"The label is {_outcome(data.label)}. It is served as **score**."
    for name, task in data.tasks.items():
        given = f", given {bold(task.given)}" if task.given else ""
        served = bold(f"score_{name}")
        yield f"The task {bold(name)} is {_outcome(task)}{given}. It is served as {served}."
    if data.weight:
        yield f"Rows are weighted by {bold(data.weight)}."


def features(data: DataConfig) -> Iterator[str]:
    kinds = {
        "Dense": data.dense,
        "Categorical": data.categorical,
        "Multi-valued": list(data.multi_valued),
        "Derived from the time, or crossed": data.derived,
        "Sequences": list(data.sequences),
        "Vectors": data.vectors,
        "Position, in training only": [data.position] if data.position else [],
        "Histories": data.histories,
    }
    yield from (f"{kind}: {bold_list(names)}." for kind, names in kinds.items() if names)
    if past := data.past:
        if past.counters:
            keys = bold_list(" + ".join(key) for key in past.keys) or "keys that the ETL chooses"
            yield f"Counters by {keys}."
        yield f"Snapshots of the past are taken every {past.every}, with a delay of {past.delay}."


def model(config: Config, name: str) -> str:
    own = config.models[name]
    backend = "PyTorch" if own.backend == "torch" else "TensorFlow"
    text = f"{bold(name)} has the architecture {bold(own.architecture)}, on {backend}"
    given = [key for key in _MODEL_KEYS if key in own.model_fields_set and getattr(own, key)]
    text += f", with {bold_list(f'{key}: {getattr(own, key)}' for key in given)}." if given else "."
    if own.search:
        text += f" Training from scratch first tunes it in {_count(own.search.trials, 'trial')}."
    return text


def gate(config: Config) -> Iterator[str]:
    rules, is_binary = config.promotion, config.data.label.spec.is_binary
    if is_binary:
        yield f"The validation AUC must be at least {rules.min_auc:g}."
        if rules.max_normalized_entropy:
            yield f"Normalised entropy must be at most {rules.max_normalized_entropy:g}."
        low, high = rules.calibration
        slices = f", also in each slice of {bold_list(rules.slices)}" if rules.slices else ""
        yield f"Predicted clicks must be {low:g} to {high:g} times the observed{slices}."
    elif rules.max_rmse:
        yield f"The validation RMSE must be at most {rules.max_rmse:g}."
    accepted = f", except {bold_list(rules.accepted_features)}" if rules.accepted_features else ""
    yield f"No feature may look like a label leak{accepted}."
    if rules.against_champion:
        loss = f"the AUC may fall by {rules.auc_tolerance:g} and normalised entropy"
        yield (
            f"Against the champion on the same rows, {loss if is_binary else 'the RMSE'} may rise "
            f"by {100 * rules.loss_tolerance:g}%. A larger loss fails if its p-value is below "
            f"{rules.significance:g}."
        )
    else:
        yield "The model is not compared with the champion."
    if config.guarded_tasks:
        yield f"The gate also guards these tasks: {bold_list(config.guarded_tasks)}."


def publishing(config: Config) -> Iterator[str]:
    rules = config.promotion
    alias = "no alias" if rules.to == "none" else f"the alias {bold(rules.to)}"
    yield (
        f"Each export becomes a version of {bold(config.registered_model)} in MLflow's registry. "
        f"If it passes the gate, it gets {alias}."
    )
    yield from live_repository(config)
    yield f"The asset {bold(f'{config.name}.champion')} has an event for each promotion."


def live_repository(config: Config) -> Iterator[str]:
    if repository := config.promotion.repository:
        yield f"The champion is published to the Triton repository {bold(repository)}."
    else:
        yield "Nothing is published to Triton, since **promotion.repository** is not set."
    if server := config.promotion.triton:
        yield f"The server at {bold(server)} loads and checks each published version."


def tidying(config: Config) -> Iterator[str]:
    if age := config.daily.max_champion_age_days:
        yield f"A champion that is older than {_count(age, 'day')} raises an alert."
    if keep := config.daily.keep_runs:
        yield (
            f"Run folders are removed, except the newest {keep} and those that an alias, a "
            "rollback or a warm start needs."
        )


def _outcome(label: Label) -> str:
    column = bold(label.column)
    if label.above is not None:
        return f"whether {column} is above {label.above:g}"
    if label.positive:
        return f"whether {column} is one of {bold_list(label.positive)}"
    return f"the {'binary' if label.spec.is_binary else 'numeric'} column {column}"


def _count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"
