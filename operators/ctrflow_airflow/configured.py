"""A config, as one DAG run sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow.sdk import Context

from ctrflow.config import Config, load_config
from ctrflow.config.loading import with_models
from ctrflow_airflow.run_settings import form_overrides, refuse_ignored_values, run_date


def form_values(context: Context, *, has_form: bool) -> Mapping[str, Any]:
    """The parameters of a user's own DAG may have the same names, and mean something else."""
    return context.get("params", {}) if has_form else {}


def config_of_run(
    source: str, overrides: Sequence[str], context: Context, *, has_form: bool
) -> Config:
    values = form_values(context, has_form=has_form)
    if has_form:
        refuse_ignored_values(context, values)
    settings = [*overrides, *form_overrides(load_config(source, overrides), values, source)]
    config = load_config(source, settings)
    is_set = any(override.startswith("daily.date=") for override in overrides)
    if (
        config.data.is_dated
        and not is_set
        and (date := run_date(context, values, config.data.zone))
    ):
        config = load_config(source, [*settings, f"daily.date={date}"])
    return with_models(config, values.get("models") or list(config.models))


def form_changes(before: Config, after: Config) -> Iterator[str]:
    """Between a run's config without the form's values and with them."""
    old = _form_settings(before)
    for name, new in _form_settings(after).items():
        if old[name] != new:
            yield f"{name} from {old[name]} to {new}"


def _form_settings(config: Config) -> dict[str, object]:
    train, is_warm = config.data.train, config.daily.incremental and not config.daily.rebuild
    settings: dict[str, object] = {
        "data": ", ".join(train) if isinstance(train, list) else "synthetic rows",
        "models": ", ".join(config.models),
        "date": config.daily.date or "none",
        "mode": "incremental" if is_warm else "full",
        "promote": "off" if config.promotion.to == "none" else "on",
    }
    for name, model in config.models.items():
        for key in ("epochs", "learning_rate"):
            settings[f"{key} of {name}"] = getattr(model, key) or "the default"
    return settings
