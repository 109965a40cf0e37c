"""One operator for each stage. Each launches the stage's command, as a process or a pod."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import Asset, AssetAlias, Context
from airflow.sdk.exceptions import AirflowSkipException, DownstreamTasksSkipped

from ctrflow.config import load_config
from ctrflow.config.loading import CONFIG_IN_ENVIRONMENT, frozen_text
from ctrflow_airflow.base import StageOperator
from ctrflow_airflow.configured import config_of_run, form_values
from ctrflow_airflow.launching import Command
from ctrflow_airflow.links import MlflowLink, ReportLink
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
    """
    :param config: A YAML file or a recipe's name.
    :param overrides: `KEY=VALUE` strings, as for `--set`.
    """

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
    """Checks and freezes the config, the date and the list of input files. It comes first."""

    stage = "plan"

    def _command(self, context: Context, out: str) -> Command:
        refuse_missing_pools(context, unchosen_tasks(self, context))
        return super()._command(context, out)

    def _succeeded(self, context: Context, out: str) -> None:
        if unchosen := unchosen_tasks(self, context):  # now, or they would wait for their pools
            context["ti"].xcom_push("return_value", out)
            raise DownstreamTasksSkipped(tasks=list(unchosen))


class _ModelOperator(StageOperator):
    """
    :param model: A key of the config's `models`.
    :param workers: How many of this machine's GPUs to claim, if it has any.
    """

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
    """Fits the transform, encodes the rows and checks them. Its outlets get the folder."""

    stage = "etl"

    def _succeeded(self, context: Context, out: str) -> None:
        for asset in (outlet for outlet in self.outlets if isinstance(outlet, Asset)):
            context["outlet_events"][asset].extra = {"folder": f"{out}/etl"}


class TrainOperator(_ModelOperator):
    """Trains one model."""

    stage = "train"


class EvaluateOperator(_ModelOperator):
    """Scores the held-out rows with one model."""

    stage = "evaluate"
    operator_extra_links = (MlflowLink(), ReportLink())


class SelectOperator(StageOperator):
    """Picks the best model."""

    stage = "select"
    operator_extra_links = (MlflowLink(), ReportLink())


class ExportOperator(StageOperator):
    """Writes and checks the Triton ensemble."""

    stage = "export"
    operator_extra_links = (MlflowLink(), ReportLink())


class PromoteOperator(StageOperator):
    """Registers the export, and gates it.

    :param champion: The name of an asset that gets an event when the model becomes the champion.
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
    """Checks the champion's age, and removes old run folders. It runs last, even on failure."""

    stage = "tidy"
    operator_extra_links = ()


class RefreshOperator(_ConfigOperator):
    """Folds newer logs and side tables into the champion, and publishes it. It trains nothing."""

    stage = "refresh"
    operator_extra_links = ()

    def _command(self, context: Context, out: str) -> Command:
        text = frozen_text(load_config(self.config, self.overrides))
        arguments = [self.stage, f"env:{CONFIG_IN_ENVIRONMENT}"]
        return Command(arguments, {CONFIG_IN_ENVIRONMENT: text})


def unchosen_tasks(first: Any, context: Context) -> list[str]:
    later = first.get_flat_relatives(upstream=False) if first.has_dag() else []
    return [t.task_id for t in later if isinstance(t, _ModelOperator) and not t.is_chosen(context)]
