"""The `tracking` section: where MLflow is."""

from pydantic import Field

from ctrflow.settings import Section, Url, added_field


class TrackingConfig(Section):
    """Credentials come from MLflow's own environment variables.

    `models:/` addresses ignore this section, and use `MLFLOW_TRACKING_URI` and
    `MLFLOW_REGISTRY_URI`, or else the default store. A version's files stay in its run, so loading
    one needs both stores.
    """

    uri: Url | None = Field(
        None,
        description="The tracking store. By default it is `MLFLOW_TRACKING_URI`, or else "
        "`mlflow.db` in `CTRFLOW_HOME`. A SQLite store keeps its artifacts in `mlartifacts` "
        "beside it.",
    )
    experiment: str | None = Field(
        None, min_length=1, description="The experiment's name, by default `name`."
    )
    registry_uri: Url | None = added_field(
        None,
        description="The registry. By default it is `MLFLOW_REGISTRY_URI`, or else the tracking "
        "store's own.",
    )
    registered_model: str | None = added_field(
        None,
        pattern=r"^[\w-]+(\.[\w-]+)*$",
        description="The model's name in the registry, by default `name`. `CATALOG.SCHEMA.MODEL` "
        "selects Unity Catalog.",
    )
