"""What a search varies: the user's ranges, and the architecture's for what the user left open."""

import math
from collections.abc import Mapping
from typing import Any

from ctrflow.config import Config, ModelConfig, model_checks
from ctrflow.config.search import OPTIONS
from ctrflow.config.search_checks import with_settings
from ctrflow.models.search_space import Around, Range, Values
from ctrflow.storage import Json
from ctrflow.training.hyperparameters import Hyperparameters

# Counted in steps, so they suit only one length of training.
SCHEDULE_KEYS = {"steps", "decay_start", "decay_steps"}


def configured_values(model: ModelConfig, settings: Hyperparameters, rows: int) -> Json:
    """Of the model as it is configured, with the automatic ones worked out."""
    values = {key: getattr(model, key) for key in ModelConfig.model_fields} | settings.model_dump()
    values["epochs"] = max(round(settings.steps / math.ceil(rows / settings.batch_size)), 1)
    own = model.settings.model_dump(mode="json") if model.is_plugin else {}
    return values | {f"{OPTIONS}{key}": value for key, value in own.items()}


def open_keys(model: ModelConfig) -> dict[str, Values | Around]:
    """The architecture's ranges, for the keys that it has and the user has not set."""
    network, fixed = model.network_class, set(model.model_fields_set)
    fixed |= {f"{OPTIONS}{key}" for key in model.options}
    fixed |= {*model.search.ranges} if model.search else set()
    if fixed & SCHEDULE_KEYS:
        fixed |= {"batch_size", "epochs"}
    if "learning_rate" in fixed and network.defaults.table_rates is None:  # it is the tables' too
        fixed.add("table_learning_rate")
    own = network.settings_class.model_fields
    known = {*Hyperparameters.model_fields, "epochs", "pooling", *network.tables.keys, *own}
    ranges = {
        f"{OPTIONS}{key}" if model.is_plugin and key in own else key: values
        for key, values in network.search_space.items()
        if key in known
    }
    return {key: values for key, values in ranges.items() if key not in fixed}


def space_of(config: Config, name: str, configured: Json) -> dict[str, Values]:
    model, space = config.models[name], dict[str, Values]()
    for key, values in open_keys(model).items():
        if isinstance(values, list):  # a setting that the user fixed may rule some out
            if len(fit := [v for v in values if not problem_with(config, name, {key: v})]) > 1:
                space[key] = fit
        elif isinstance(values, Range):
            space[key] = values
        elif configured.get(key):
            space[key] = values.of(configured[key])
    for key, values in (model.search.ranges if model.search else {}).items():
        if isinstance(values, Range) and isinstance(configured.get(key), float):
            values = Range(float(values.low), float(values.high), values.log)
        space[key] = values
    return dict(sorted(space.items()))


def problem_with(config: Config, name: str, settings: Mapping[str, Any]) -> str | None:
    """Why the model cannot have these settings together."""
    key, model = f"models.{name}", with_settings(config.models[name], settings)
    counts = config.model_copy(update={"models": {name: model}}).input_counts(name)
    found = [
        *model_checks.problems(key, model, config.tables, counts),
        *model_checks.data_problems(key, model, config.data),
        *(model_checks.plugin_problems(key, model, counts) if model.is_plugin else ()),
    ]
    return found[0] if found else None
