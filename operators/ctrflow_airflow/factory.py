"""DAGs from config files. Parsing them reads no data and loads no ML package."""

import os
import re
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, literal

from ctrflow import storage
from ctrflow.config import load_config
from ctrflow.errors import UserError
from ctrflow_airflow import operators

__all__ = ["build_dag", "build_dags"]


def build_dag(
    config: str | os.PathLike[str],
    *,
    runs: str | None = None,
    python: str | None = None,
    **dag_arguments: Any,
) -> DAG:
    """plan → etl → train and evaluate for each model → select → export → promote.

    `runs` and `python` go to each operator, and the other arguments to the DAG.
    """
    loaded = load_config(config)
    source = storage.absolute(config) if storage.locate(config).is_file() else os.fspath(config)
    defaults: dict[str, Any] = {
        "dag_id": loaded.name,
        "schedule": None,
        "tags": ["ctrflow"],
        "max_active_runs": 1,
    }
    shared: dict[str, Any] = {"runs": runs, "python": python}
    with DAG(**defaults | dag_arguments) as dag:
        plan = operators.PlanOperator(task_id="plan", config=_untemplated(source), **shared)
        etl = operators.EtlOperator(task_id="etl", **shared)
        select = operators.SelectOperator(task_id="select", **shared)
        for model in loaded.models:
            train = operators.TrainOperator(task_id=f"train_{model}", model=model, **shared)
            evaluate = operators.EvaluateOperator(
                task_id=f"evaluate_{model}", model=model, **shared
            )
            etl >> train >> evaluate >> select
        export = operators.ExportOperator(task_id="export", **shared)
        plan >> etl
        select >> export >> operators.PromoteOperator(task_id="promote", **shared)
    return dag


def build_dags(folder: str | os.PathLike[str], **arguments: Any) -> dict[str, DAG]:
    """A DAG for each YAML file in a folder, by id. A broken config hides none of the others."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that holds the configs.")
    dags: dict[str, DAG] = {}
    for path in sorted([*Path(folder).glob("*.yaml"), *Path(folder).glob("*.yml")]):
        try:
            dag = build_dag(path, **arguments)
            if dag.dag_id in dags:
                raise UserError(f"{path}: another config is also named {dag.dag_id}. Rename one.")
        except UserError as error:
            dag = _placeholder(path, error)
        dags[dag.dag_id] = dag
    return dags


def _placeholder(path: Path, error: UserError) -> DAG:
    """A DAG without tasks, which shows the error where its user will look for the config."""
    name = re.sub(r"[^A-Za-z0-9_-]", "-", path.name)
    return DAG(f"broken.{name}", description=str(error)[:2000], tags=["ctrflow", "broken"])


def _untemplated(text: str) -> Any:
    return literal(text) if "{" in text else text
