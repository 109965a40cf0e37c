"""DAGs and task groups from config files. Parsing them reads no data and loads no ML package."""

import math
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, CronTriggerTimetable, TaskGroup, literal
from airflow.sdk.exceptions import AirflowException

from ctrflow import storage
from ctrflow.config import Config, load_config
from ctrflow.config.daily import DATE_FIELD
from ctrflow.config.loading import config_files
from ctrflow.config.past import seconds_of
from ctrflow.config.recipes import recipes
from ctrflow.config.remote import pool_problems
from ctrflow.config.scheduling import DEFAULT_POOL, OnAsset
from ctrflow.errors import UserError
from ctrflow_airflow import docs, operators
from ctrflow_airflow.base import Callback
from ctrflow_airflow.run_settings import form
from ctrflow_airflow.sensors import DaySensor

__all__ = ["build_dag", "build_dags", "build_refresh_dag", "build_task_group"]


def build_dag(
    config: str | os.PathLike[str],
    *,
    runs: str | None = None,
    python: str | None = None,
    on_alert: Callback | Sequence[Callback] | None = None,
    **dag_arguments: Any,
) -> DAG:
    """A DAG of a config's tasks, on its schedule, with a trigger form and generated docs.

    Its tasks are `plan`, `etl`, `train_MODEL` and `evaluate_MODEL` for each model, `select`,
    `export` and `promote`. Dated input adds `wait`, several models add `candidates`, and an age
    limit or retention adds `tidy`. Each is retried `airflow.retries` times.

    The form's fields are `data`, `epochs`, `learning_rate`, `models`, `promote`, and for dated
    input `date` and `mode`. Their values are never templated, and reach no shell. Through the API,
    the two numbers may be numbers or text. A run that sets a field fails if Airflow's
    `dag_run_conf_overrides_params` is off.

    :param config: A YAML file or a recipe's name.
    :param runs: A folder or URL for the run folders. By default the config's `airflow.runs`, or
        else `runs` in `CTRFLOW_HOME`.
    :param python: An interpreter that has ctrflow, for the pools that name none.
    :param on_alert: Callbacks for a stop by the data check, a rejected or held model, or an old
        champion. See `StageOperator`.
    :param dag_arguments: Any of `DAG`'s. Your `description` and `doc_md` replace the generated
        ones, and your `default_args` come before the config's `airflow` section.
    """
    shared = {"runs": runs, "python": python, "on_alert": on_alert}
    return _training_dag(load_config(source := _as_recipe(config)), source, shared, dag_arguments)


def build_refresh_dag(
    config: str | os.PathLike[str],
    *,
    runs: str | None = None,
    python: str | None = None,
    on_alert: Callback | Sequence[Callback] | None = None,
    **dag_arguments: Any,
) -> DAG:
    """The DAG `NAME.refresh`, whose one task, `refresh`, is a `RefreshOperator`.

    It runs after each promotion, and as each period of `data.past` begins. It has no trigger form.
    The arguments are those of `build_dag`.
    """
    shared = {"runs": runs, "python": python, "on_alert": on_alert}
    return _refresh_dag(load_config(source := _as_recipe(config)), source, shared, dag_arguments)


def build_task_group(
    config: str | os.PathLike[str],
    *,
    group_id: str | None = None,
    overrides: Sequence[str] = (),
    runs: str | None = None,
    python: str | None = None,
    on_alert: Callback | Sequence[Callback] | None = None,
    **group_arguments: Any,
) -> TaskGroup:
    """A config's tasks, as a group in the DAG that is being defined. It adds no trigger form.

    `config`, `runs`, `python` and `on_alert` are as for `build_dag`.

    :param group_id: By default, the config's name. Its run folders are in `RUNS/DAG_ID.GROUP_ID`.
    :param overrides: A list of `KEY=VALUE`, as for `--set`. It is templated, as in
        `etl.min_count={{ var.value.min_count }}`. The generated docs leave out templated ones.
    :param group_arguments: Any of `TaskGroup`'s. Your `tooltip` and `doc_md` replace the generated
        ones.
    """
    config = _as_recipe(config)
    loaded = load_config(config, [text for text in overrides if not re.search("{[{%]", text)])
    usual: dict[str, Any] = {"tooltip": docs.description(loaded)}
    if hasattr(TaskGroup, "doc_md"):  # Airflow 3.2 may lack it
        usual["doc_md"] = docs.of_pipeline(loaded, os.fspath(config))
    with TaskGroup(group_id or loaded.name.replace(".", "_"), **usual | group_arguments) as group:
        shared = {"runs": runs, "python": python, "on_alert": on_alert}
        shared["pipeline"] = f"{group.dag.dag_id}.{group.group_id}"
        default_args = group.dag.default_args | group.default_args
        _Tasks(loaded, config, shared, default_args, has_form=False).add(overrides)
    return group


def build_dags(folder: str | os.PathLike[str], **arguments: Any) -> dict[str, DAG]:
    """The DAGs of each YAML file in a folder, by id. Pass them to `globals().update`.

    A config with `data.past` also gets `NAME.refresh`. One with a mistake becomes an empty DAG,
    `broken.FILE`, with the error as its description, and hides none of the others.

    :param arguments: Those of `build_dag`, for each DAG. `schedule` and `params` do not apply to
        `NAME.refresh`.
    """
    dags: dict[str, DAG] = {}
    shared = {key: arguments.pop(key, None) for key in ("runs", "python", "on_alert")}
    of_refresh = {k: v for k, v in arguments.items() if k not in ("schedule", "params")}
    for path in config_files(folder):
        try:
            config = load_config(source := _as_recipe(path))
            dag = _training_dag(config, source, shared, arguments)
            if dag.dag_id in dags:
                raise UserError(f"{path}: another config is also named {dag.dag_id}. Rename one.")
            if config.data.past:
                refresh = _refresh_dag(config, source, shared, of_refresh)
                dags[refresh.dag_id] = refresh
        except (UserError, AirflowException, OSError, ValueError) as error:
            dag = _placeholder(path, error)
        dags[dag.dag_id] = dag
    return dags


def _training_dag(
    config: Config, source: str | os.PathLike[str], shared: dict[str, Any], given: dict[str, Any]
) -> DAG:
    given = given | {"params": form(config) | given.get("params", {})}
    page = docs.of_pipeline(config, os.fspath(source))
    given = {"description": docs.description(config), "doc_md": page} | given
    with _dag(config.name, _timetable(config.schedule, config.data.zone), given) as dag:
        _Tasks(config, source, shared, dag.default_args, has_form=True).add(())
    return dag


def _refresh_dag(
    config: Config, source: str | os.PathLike[str], shared: dict[str, Any], given: dict[str, Any]
) -> DAG:
    schedule: Any = [_reference(f"{config.name}.champion")]
    if past := config.data.past:
        periods = _each_period(seconds_of(past.every), config.data.zone)
        schedule = AssetOrTimeSchedule(timetable=periods, assets=schedule)
    page = docs.of_refresh(config)
    given = {"description": docs.refresh_description(config), "doc_md": page} | given
    with _dag(f"{config.name}.refresh", schedule, given) as dag:
        _Tasks(config, source, shared, dag.default_args, has_form=False).add_refresh()
    return dag


def _dag(dag_id: str, schedule: Any, given: dict[str, Any]) -> DAG:
    usual: dict[str, Any] = {"tags": ["ctrflow"], "max_active_runs": 1, "catchup": False}
    usual |= {"dag_id": dag_id, "schedule": schedule}
    return DAG(**usual | given)


class _Tasks:
    """The user's own `default_args` take precedence over the config's settings."""

    def __init__(
        self,
        config: Config,
        source: str | os.PathLike[str],
        shared: dict[str, Any],
        default_args: dict[str, Any],
        *,
        has_form: bool,
    ) -> None:
        settings, self._config, self._has_form = config.airflow, config, has_form
        is_file = storage.locate(source).is_file()
        self._source = _untemplated(storage.absolute(source) if is_file else os.fspath(source))
        runs = shared["runs"] or settings.runs or str(storage.home() / "runs")
        for problem in pool_problems(config, runs, config.tracking.uri):
            raise UserError(f"{source}: {problem}")
        self._shared = shared | {"runs": shared["runs"] or _untemplated(settings.runs)}
        defaults = {
            "retries": settings.retries,
            "retry_delay": timedelta(seconds=settings.retry_delay_seconds),
            "execution_timeout": settings.timeout_hours and timedelta(hours=settings.timeout_hours),
        }
        self._defaults: dict[str, Any] = {
            key: value for key, value in defaults.items() if key not in default_args
        }
        self._docs = {} if "doc_md" in default_args else docs.of_tasks(config)

    def add(self, overrides: Sequence[str]) -> None:
        config, name = self._config, self._config.name
        reading: dict[str, Any] = {
            "config": self._source,
            "overrides": overrides,
            "has_form": self._has_form,
        }
        plan = operators.PlanOperator(**self._task("plan"), **reading)
        if config.data.is_dated:  # its limit is daily.wait_hours
            waiting: dict[str, Any] = self._defaults | {"execution_timeout": None}
            DaySensor(**self._named("wait"), **waiting, **reading) >> plan
        etl = operators.EtlOperator(**self._task("etl"), outlets=[Asset(f"{name}.encoded")])
        evaluations = [self._candidate(model, etl) for model in config.models]
        select = operators.SelectOperator(**self._task("select"))
        export = operators.ExportOperator(**self._task("export"))
        promote = operators.PromoteOperator(**self._task("promote"), champion=f"{name}.champion")
        plan >> etl
        select >> export >> promote
        if len(evaluations) == 1:
            evaluations[0] >> select
        else:  # no trigger rule takes both failed and skipped candidates, and yet needs the ETL
            ended = EmptyOperator(**self._named("candidates"), trigger_rule="all_done")
            evaluations >> ended >> select
            etl >> select
        if config.daily.keep_runs or config.daily.max_champion_age_days:
            # As a teardown, it runs however the run ended, and leaves the run's state as it is.
            promote >> operators.TidyOperator(**self._task("tidy"), **reading).as_teardown()

    def add_refresh(self) -> None:
        operators.RefreshOperator(**self._task("refresh"), config=self._source)

    def _candidate(self, name: str, etl: operators.EtlOperator) -> operators.EvaluateOperator:
        model = self._config.models[name]
        own: dict[str, Any] = {"model": name, "has_form": self._has_form}
        gpus = 0 if model.device == "cpu" or model.engine == "tpu" else model.workers
        training = self._task(f"train_{name}", model.pool, model.workers)
        train = operators.TrainOperator(**training, **own, workers=gpus)
        # Evaluation needs torch, which a pool for TensorFlow may lack.
        scoring = self._task(f"evaluate_{name}", model.pool if model.backend == "torch" else None)
        evaluate = operators.EvaluateOperator(**scoring, **own, workers=min(gpus, 1))
        etl >> train >> evaluate
        return evaluate

    def _named(self, task_id: str) -> dict[str, Any]:
        return {"task_id": task_id} | ({"doc_md": self._docs[task_id]} if self._docs else {})

    def _task(self, task_id: str, pool_name: str | None = None, slots: int = 1) -> dict[str, Any]:
        pool = self._config.pool(pool_name)
        launch = pool.model_dump(exclude_unset=True, exclude={"slots", "queue"})
        arguments = {**self._named(task_id), **self._defaults, **self._shared, "launch": launch}
        if pool_name not in (None, DEFAULT_POOL):
            arguments |= {"pool": pool_name, "pool_slots": slots}
        arguments |= {"python": None} if pool.python else {}
        return arguments | ({"queue": pool.queue} if pool.queue else {})


def _timetable(schedule: str | OnAsset | None, zone: str) -> Any:
    if isinstance(schedule, OnAsset):
        return [Asset(schedule.asset) if schedule.external else _reference(schedule.asset)]
    if schedule is None:
        return None
    return CronTriggerTimetable(schedule, timezone=zone)  # a run's date is the day it starts


def _each_period(seconds: int, zone: str) -> Any:
    """Periods count from 1970. Where cron cannot say that, it runs at a step that divides them."""
    minutes = max(math.gcd(seconds, 86_400) // 60, 1)
    if minutes % 60:
        return CronTriggerTimetable(f"*/{math.gcd(minutes, 60)} * * * *", timezone="UTC")
    if minutes == 24 * 60:
        return CronTriggerTimetable("0 0 * * *", timezone=zone)
    return CronTriggerTimetable(f"0 */{minutes // 60} * * *", timezone="UTC")


def _reference(asset: str) -> Any:
    """A second definition would clash with the producer's, whose name and URI may differ."""
    if "://" in asset:
        return Asset.ref(uri=Asset(uri=asset).uri)  # in the form that Airflow stores
    return Asset.ref(name=asset)


def _as_recipe(config: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A recipe's file counts as the recipe, whose data is where `ctrflow fetch` has put it.

    That is, under the working folder. A folder `data` beside the file comes first.
    """
    path = Path(config)
    if recipes().get(path.stem) != path.resolve() or (beside := path.parent / "data").exists():
        return config
    train, fetched = load_config(config).data.train, storage.absolute(beside) + os.sep
    is_fetched = isinstance(train, list) and all(
        own.startswith(fetched) and not DATE_FIELD.search(own) for own in train
    )
    return path.stem if is_fetched else config


def _placeholder(path: Path, error: Exception) -> DAG:
    """A DAG without tasks, which shows the error where its user will look for the config."""
    name = re.sub(r"[^A-Za-z0-9_-]", "-", path.name)
    texts: dict[str, Any] = {"description": str(error)[:2000], "doc_md": docs.of_broken(error)}
    return DAG(f"broken.{name}", tags=["ctrflow", "broken"], **texts)


def _untemplated(text: str | None) -> Any:
    return literal(text) if text and "{" in text else text
