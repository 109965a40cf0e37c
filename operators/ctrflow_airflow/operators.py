"""One operator for each stage. Each launches the stage's command, as a process or a pod."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import Asset, AssetAlias, Context
from airflow.sdk.exceptions import AirflowSkipException, DownstreamTasksSkipped

from ctrflow.config import load_config
from ctrflow.config.loading import CONFIG_IN_ENVIRONMENT, frozen_text
from ctrflow_airflow.base import StageOperator
from ctrflow_airflow.configured import config_of_run, form_changes, form_values
from ctrflow_airflow.launching import Command
from ctrflow_airflow.links import MlflowLink, ReportLink
from ctrflow_airflow.markdown import one_line
from ctrflow_airflow.run_settings import refuse_missing_pools

__all__ = [
    "EtlOperator",
    "EvaluateOperator",
    "ExportOperator",
    "PlanOperator",
    "PromoteOperator",
    "RefreshOperator",
    "SelectOperator",
    "TidyOperator",
    "TrainOperator",
]


class _ConfigOperator(StageOperator):
    """A stage that reads the user's config, and not the frozen one."""

    template_fields = (*StageOperator.template_fields, "config", "overrides")

    def __init__(
        self, *, config: str, overrides: Sequence[str] = (), has_form: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.overrides = overrides
        self.has_form = has_form

    def _command(self, context: Context, out: str) -> Command:
        config = config_of_run(self.config, self.overrides, context, has_form=self.has_form)
        arguments = [self.stage, f"--out={out}", f"env:{CONFIG_IN_ENVIRONMENT}"]
        return Command(arguments, {CONFIG_IN_ENVIRONMENT: frozen_text(config)})


class PlanOperator(_ConfigOperator):
    """Checks the config against its files, and freezes both in the run's folder. It comes first.

    Its log states the run's date, the days of each split, whether training starts warm and why not,
    and each value that the trigger form changed.

    :param config: A YAML file or a recipe's name. It is templated.
    :param overrides: A list of `KEY=VALUE`, as for `--set`. It is templated.
    :param has_form: Whether the DAG's params are those of ctrflow's trigger form.
    """

    stage = "plan"

    def _command(self, context: Context, out: str) -> Command:
        refuse_missing_pools(context, unchosen_tasks(self, context))
        command = super()._command(context, out)
        if self.has_form:
            before, after = (
                config_of_run(self.config, self.overrides, context, has_form=has_form)
                for has_form in (False, True)
            )
            for change in list(form_changes(before, after)) or ["nothing"]:
                self._say(f"plan: the form changed {one_line(change)}")
        return command

    def _succeeded(self, context: Context, out: str) -> None:
        if unchosen := unchosen_tasks(self, context):  # now, or they would wait for their pools
            context["ti"].xcom_push("return_value", out)
            raise DownstreamTasksSkipped(tasks=list(unchosen))


class _ModelOperator(StageOperator):
    """A stage that runs once for each model."""

    template_fields = (*StageOperator.template_fields, "model")

    def __init__(
        self, *, model: str = "default", workers: int = 1, has_form: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.model = model
        self.workers = workers
        self.has_form = has_form

    def is_chosen(self, context: Context) -> bool:
        values = form_values(context, has_form=self.has_form)
        return self.model in (values.get("models") or [self.model])

    def _command(self, context: Context, out: str) -> Command:
        if not self.is_chosen(context):
            raise AirflowSkipException(f"The run's models leave out {self.model}.")
        return Command([*super()._command(context, out).arguments, f"--model={self.model}"], {})

    def _workers(self) -> int:
        return self.workers


class EtlOperator(StageOperator):
    """Fits the transform, encodes the rows and runs the data check.

    If the check stops the run, the task fails and raises an alert. Otherwise each asset in
    `outlets` gets an event with the extra `folder`. In a generated DAG, that is `NAME.encoded`.
    """

    stage = "etl"

    def _succeeded(self, context: Context, out: str) -> None:
        for asset in (outlet for outlet in self.outlets if isinstance(outlet, Asset)):
            context["outlet_events"][asset].extra = {"folder": f"{out}/etl"}


class TrainOperator(_ModelOperator):
    """Trains one model, after tuning it if it has `search` and starts from scratch.

    On SIGTERM it saves a checkpoint. A retry resumes from the last one, in the same MLflow run.
    Training continues while MLflow is down.

    :param model: A key of the config's `models`. It is templated.
    :param workers: How many of this machine's GPUs to claim, if it has any.
    :param has_form: Whether to skip the task if the trigger form's `models` leave it out.
    """

    stage = "train"


class EvaluateOperator(_ModelOperator):
    """Scores the held-out rows with one model, and writes the report that its Details link to.

    :param model: A key of the config's `models`. It is templated.
    :param workers: How many of this machine's GPUs to claim, if it has any.
    :param has_form: Whether to skip the task if the trigger form's `models` leave it out.
    """

    stage = "evaluate"
    operator_extra_links = (MlflowLink(), ReportLink())


class SelectOperator(StageOperator):
    """Picks the best model on the validation rows. A candidate that failed is left out."""

    stage = "select"
    operator_extra_links = (MlflowLink(), ReportLink())


class ExportOperator(StageOperator):
    """Writes the selected model as a Triton ensemble, and checks its scores on raw rows."""

    stage = "export"
    operator_extra_links = (MlflowLink(), ReportLink())


class PromoteOperator(StageOperator):
    """Registers the export in MLflow, gates it, and publishes it if it becomes the champion.

    A rejected or held model leaves the task green, and raises an alert. The verdict becomes the
    run's note, and the XCom `ctrflow_verdict`: a dict with `outcome`, `version`, `live` (the
    champion's version), `headline`, `summary`, and the URLs `report` and `mlflow`.

    :param champion: The name of an asset that gets an event, with the extras `version` and
        `folder`, when the model becomes the champion. In a generated DAG, `NAME.champion`.
    """

    stage = "promote"
    operator_extra_links = (MlflowLink(), ReportLink())

    def __init__(self, *, champion: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.champion = champion
        # Through an alias, since a plain outlet has an event after every success.
        self._alias = AssetAlias(f"{champion}.promotions")
        self.outlets += [self._alias] if champion else []
        # The gate reads it. This also defines it for the DAGs that refer to it.
        self.inlets += [Asset(champion)] if champion else []

    def _succeeded(self, context: Context, out: str) -> None:
        if self.champion and self.notes.get("outcome") == "promoted":
            extra = {"version": self.notes["version"], "folder": out}
            context["outlet_events"][self._alias].add(Asset(self.champion), extra)


class TidyOperator(_ConfigOperator):
    """Raises an alert if the champion is too old, and removes old run folders.

    In a generated DAG it is a teardown, so it runs last, even after a failure.

    :param config: A YAML file or a recipe's name. It is templated.
    :param overrides: A list of `KEY=VALUE`, as for `--set`. It is templated.
    :param has_form: Whether the DAG's params are those of ctrflow's trigger form.
    """

    stage = "tidy"
    operator_extra_links = ()


class RefreshOperator(_ConfigOperator):
    """Folds newer logs and side tables into the champion, and publishes it. It trains nothing.

    It leaves a verdict as `PromoteOperator` does, with the outcome `refreshed` or `unchanged`.

    :param config: A YAML file or a recipe's name. It is templated.
    :param overrides: A list of `KEY=VALUE`, as for `--set`. It is templated.
    """

    stage = "refresh"
    operator_extra_links = ()

    def _command(self, context: Context, out: str) -> Command:
        text = frozen_text(load_config(self.config, self.overrides))
        arguments = [self.stage, f"env:{CONFIG_IN_ENVIRONMENT}"]
        return Command(arguments, {CONFIG_IN_ENVIRONMENT: text})


def unchosen_tasks(first: Any, context: Context) -> list[str]:
    later = first.get_flat_relatives(upstream=False) if first.has_dag() else []
    return [t.task_id for t in later if isinstance(t, _ModelOperator) and not t.is_chosen(context)]
