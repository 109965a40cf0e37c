"""What one DAG run asks for: through the trigger form, its logical date, or an asset's event."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowFailException

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.config.times import clock_of
from ctrflow.errors import UserError, quoted
from ctrflow_airflow import POOL_PROBLEMS

_FIELDS = ("data", "epochs", "learning_rate", "models", "date", "mode", "promote")


def form(config: Config) -> dict[str, Param]:
    def optional(kind: str, title: str, description: str, **schema: Any) -> Param:
        return Param(None, type=["null", kind], title=title, description=description, **schema)

    def positive(kind: str, title: str, about: str, pattern: str, examples: list[str]) -> Param:
        """A text field, by its first type and its examples, that takes numbers from the API too.

        The page's field for numbers changes what is typed: 1e-5 to 15, and -1 or .5 to nothing.
        """
        number = "a whole number" if kind == "integer" else "a number"
        return Param(
            None,
            type=["null", "string", kind],
            title=title,
            description=f"{about} Give {number} above 0, like {examples[-1]}, or leave it empty "
            "for the config's.",
            examples=examples,
            pattern=f"^ *{pattern} *$",
            exclusiveMinimum=0,
        )

    models = list(config.models)
    fields = {
        "data": optional(
            "string",
            "Data",
            "A path, folder, glob or URL that replaces data.train. A relative path starts at the "
            "config's folder, or for a recipe at the working folder. If the config is a URL, give "
            "an absolute path or a URL.",
        ),
        "epochs": positive(
            "integer",
            "Epochs",
            "Replaces each model's epochs. A model's steps still limit them.",
            r"0*[1-9][0-9]*",
            ["1", "3"],
        ),
        "learning_rate": positive(
            "number",
            "Learning rate",
            "Replaces each model's learning rate.",
            r"(?=[0.]*[1-9])([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
            ["0.01", "1e-3"],
        ),
        "models": Param(
            models,
            type="array",
            title="Models",
            description="The candidates to train. The others' tasks are skipped.",
            examples=models,
            items={"type": "string", "enum": models},
            minItems=1,
        ),
    }
    if config.data.is_dated:
        fields["date"] = optional(
            "string",
            "Date",
            "The run's date. If it is empty, the logical date in the config's time zone is used, "
            "or else daily.date.",
            format="date",
        )
        fields["mode"] = Param(
            "incremental" if config.daily.incremental and not config.daily.rebuild else "full",
            type="string",
            enum=["full", "incremental"],
            title="Mode",
            description="full trains from scratch. incremental starts warm from the champion and "
            "trains on the new days, if it can.",
        )
    fields["promote"] = Param(
        config.promotion.to != "none",
        type="boolean",
        title="Promote",
        description="If this is off, the model is registered and gated, but no alias moves.",
    )
    return fields


def form_overrides(config: Config, values: Mapping[str, Any], source: str) -> list[str]:
    """As `KEY=VALUE`, with each value in JSON, so that text cannot become anything else."""
    settings: dict[str, Any] = {}
    if values.get("data"):
        settings["data.train"] = _anchored(values["data"], source)
    for key, parse in (("epochs", int), ("learning_rate", float)):
        if (value := values.get(key)) is not None:
            value = parse(value) if isinstance(value, str) else value
            models = config.model_dump(include={"models"}, exclude_unset=True).get("models")
            current = settings.get("models") or models or {name: {} for name in config.models}
            settings["models"] = {name: own | {key: value} for name, own in current.items()}
    if values.get("mode") == "incremental":
        settings["daily.incremental"] = True
        settings |= {"daily.rebuild": False} if config.daily.rebuild else {}
    elif values.get("mode") and config.daily.incremental:
        settings["daily.rebuild"] = True
    if values.get("promote") == (config.promotion.to == "none"):
        settings["promotion.to"] = "champion" if values["promote"] else "none"
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]


def _anchored(path: str, source: str) -> str:
    """As if it stood in the config: beside its file, or for a recipe in the working folder."""
    file = storage.locate(source)
    if storage.is_local(file):
        return storage.absolute(path, Path(file.path).parent if file.is_file() else None)
    if "://" not in path and not path.startswith(("/", "~")):
        raise UserError(
            f"The form's data, {quoted(path)}, is relative, and the config {source} is in no local "
            "folder. Give a URL or an absolute path."
        )
    return storage.absolute(path)


def refuse_ignored_values(context: Context, values: Mapping[str, Any]) -> None:
    conf = _conf(context)
    for key in _FIELDS:
        if conf.get(key) is not None and conf[key] != values.get(key):
            raise UserError(
                f"The run asks for {key} {quoted(conf[key])}, and Airflow does not pass that on. "
                "Set its [core] dag_run_conf_overrides_params to true."
            )


def run_date(context: Context, values: Mapping[str, Any], zone: str) -> str | None:
    if values.get("date"):
        return str(values["date"])
    if logical := context.get("logical_date"):
        return logical.astimezone(clock_of(zone)).date().isoformat()
    by_asset = context.get("triggering_asset_events") or {}
    events = (event for own in by_asset.values() for event in own)
    return max((str(e.extra["date"]) for e in events if "date" in (e.extra or {})), default=None)


def refuse_missing_pools(context: Context, skipped: Collection[str]) -> None:
    for task, problem in _conf(context).get(POOL_PROBLEMS, {}).items():
        if task not in skipped:
            raise AirflowFailException(problem)


def _conf(context: Context) -> Mapping[str, Any]:
    return getattr(context.get("dag_run"), "conf", None) or {}
