"""What one DAG run asks for: through the trigger form, its logical date, or an asset's event."""

import json
from collections.abc import Collection, Mapping
from datetime import UTC
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowFailException

from ctrflow import storage
from ctrflow.config import Config
from ctrflow_airflow import POOL_PROBLEMS


def form(config: Config) -> dict[str, Param]:
    def optional(kind: str, title: str, description: str, **schema: Any) -> Param:
        return Param(None, type=["null", kind], title=title, description=description, **schema)

    models = list(config.models)
    fields = {
        "data": optional(
            "string", "Data", "A path, folder, glob or URL to train on, instead of the config's."
        ),
        "epochs": optional("integer", "Epochs", "For each model. Empty: the config's.", minimum=1),
        "learning_rate": optional(
            "number", "Learning rate", "For each model. Empty: the config's.", exclusiveMinimum=0
        ),
        "models": Param(
            models,
            type="array",
            title="Models",
            description="The candidates to train.",
            examples=models,
            items={"type": "string", "enum": models},
            minItems=1,
        ),
    }
    if config.data.is_dated:
        fields["date"] = optional(
            "string", "Date", "The run's date. Empty: the logical date.", format="date"
        )
        fields["mode"] = Param(
            "incremental" if config.daily.incremental else "full",
            type="string",
            enum=["full", "incremental"],
            title="Mode",
            description="From scratch, or on from the champion with the new days.",
        )
    fields["promote"] = Param(
        config.promotion.to != "none",
        type="boolean",
        title="Promote",
        description="Off: the model is registered and gated, and no alias moves.",
    )
    return fields


def form_overrides(config: Config, values: Mapping[str, Any]) -> list[str]:
    """As `KEY=VALUE`, with each value in JSON, so that text cannot become anything else."""
    settings: dict[str, Any] = {}
    if values.get("data"):
        settings["data.train"] = storage.absolute(values["data"])
    for key in ("epochs", "learning_rate"):
        if values.get(key) is not None:
            models = config.model_dump(include={"models"}, exclude_unset=True).get("models")
            current = settings.get("models") or models or {name: {} for name in config.models}
            settings["models"] = {name: own | {key: values[key]} for name, own in current.items()}
    if values.get("mode") == "incremental":
        settings["daily.incremental"] = True
    elif values.get("mode") and config.daily.incremental:
        settings["daily.rebuild"] = True
    if values.get("promote") == (config.promotion.to == "none"):
        settings["promotion.to"] = "champion" if values["promote"] else "none"
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]


def run_date(context: Context, values: Mapping[str, Any]) -> str | None:
    if values.get("date"):
        return str(values["date"])
    if logical := context.get("logical_date"):
        return logical.astimezone(UTC).date().isoformat()
    by_asset = context.get("triggering_asset_events") or {}
    events = (event for own in by_asset.values() for event in own)
    return max((str(e.extra["date"]) for e in events if "date" in (e.extra or {})), default=None)


def refuse_missing_pools(context: Context, skipped: Collection[str]) -> None:
    conf = getattr(context.get("dag_run"), "conf", None) or {}
    for task, problem in conf.get(POOL_PROBLEMS, {}).items():
        if task not in skipped:
            raise AirflowFailException(problem)
