"""The `tracking` section: where MLflow is."""

from pydantic import Field

from ctrflow.settings import Section, Url, added_field


class TrackingConfig(Section):
    uri: Url | None = Field(
        None, description="Else `MLFLOW_TRACKING_URI`, else a SQLite store under `CTRFLOW_HOME`."
    )
    experiment: str | None = Field(None, min_length=1, description="By default, `name`.")
    registry_uri: Url | None = added_field(
        None, description="Else `MLFLOW_REGISTRY_URI`, else the tracking store's own registry."
    )
    registered_model: str | None = added_field(
        None,
        pattern=r"^[\w-]+(\.[\w-]+)*$",
        description="By default, `name`. In Unity Catalog, `CATALOG.SCHEMA.MODEL`.",
    )
