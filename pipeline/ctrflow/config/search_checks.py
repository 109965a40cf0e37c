"""A model with a trial's settings, and whether the ranges of its `search` suit it."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from ctrflow.config.model import ARCHITECTURE_KEYS, PLUGIN_KEYS, RESOURCE_KEYS, ModelConfig
from ctrflow.config.search import OPTIONS
from ctrflow.errors import nearest, quoted
from ctrflow.models.search_space import Range

_NOT_TUNED = {*RESOURCE_KEYS, "architecture", "backend", "eval_batches", "options", "search"}


def entry_with(model: ModelConfig, settings: Mapping[str, Any]) -> dict[str, Any]:
    """It names the architecture, since a key such as `top_mlp` would imply another one."""
    entry = {"architecture": model.architecture}
    entry |= model.model_dump(exclude_unset=True, exclude={"search"})
    own = {k.removeprefix(OPTIONS): v for k, v in settings.items() if k.startswith(OPTIONS)}
    others = {key: value for key, value in settings.items() if not key.startswith(OPTIONS)}
    return entry | others | ({"options": model.options | own} if own else {})


def with_settings(model: ModelConfig, settings: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig.model_validate(entry_with(model, settings))


def problems(key: str, model: ModelConfig) -> Iterator[str]:
    """`key` is the place of the model's `search`."""
    if not model.search:
        return
    for name in (model.search.model_extra or {}).keys() - ModelConfig.model_fields.keys():
        hint = nearest(name, ["trials", *ModelConfig.model_fields])
        yield f"{key}.{name} is not a model's setting.{hint or ' Remove it.'}"
    try:
        ranges = model.search.ranges
    except ValueError as error:
        yield f"{key}.{error}"
        return
    foreign = PLUGIN_KEYS.union(*ARCHITECTURE_KEYS.values()) - model.architecture_keys
    for name, values in ranges.items():
        if name.partition(".")[0] in foreign:
            yield (
                f"{key}.{name} is not a setting of the architecture {model.architecture}. Remove "
                "it, or name another architecture."
            )
        elif name in _NOT_TUNED:
            yield f"{key}.{name} cannot be tuned. Set it on the model, or add a model for each."
        else:
            for value in [values.low, values.high] if isinstance(values, Range) else values:
                try:
                    with_settings(model, {name: value})
                except ValidationError as invalid:
                    why = invalid.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
                    yield f"{key}.{name} holds {quoted(value)}. {why.replace('Input', 'It')}."
