"""One operator for each stage. Each launches the stage's command in a process of its own."""

import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from ctrflow import storage
from ctrflow_airflow.process import OUTPUT_MARK, StageProcess

__all__ = [
    "EtlOperator",
    "EvaluateOperator",
    "ExportOperator",
    "PlanOperator",
    "PromoteOperator",
    "SelectOperator",
    "TrainOperator",
]

_USER_MISTAKE = 2


class _StageOperator(BaseOperator):
    """Works in the folder `RUNS/DAG_ID/RUN_ID`, which it returns.

    :param runs: A folder or URL that all workers reach. By default, `runs` in `CTRFLOW_HOME`.
    :param python: An interpreter that has ctrflow. By default, Airflow's own.
    """

    stage: ClassVar[str]
    template_fields: Sequence[str] = ("runs", "python")
    ui_color = "#d7ecff"

    def __init__(
        self, *, runs: str | None = None, python: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.runs = runs
        self.python = python
        self._process: StageProcess | None = None

    def execute(self, context: Context) -> str:
        runs = storage.absolute(self.runs or storage.home() / "runs").rstrip("/")
        out = f"{runs}/{self.dag_id}/{_folder_name(context['run_id'])}"
        command = [self.python or sys.executable, "-P", "-m", "ctrflow", self.stage, f"--out={out}"]
        self._process = StageProcess([*command, *self._arguments(out)])
        status = self._process.follow(lambda line: self.log.info("%s %s", OUTPUT_MARK, line))
        if status:
            output = "\n".join(self._process.last_lines)
            # A retry cannot mend a mistake, and AirflowFailException has none.
            failure = AirflowFailException if status == _USER_MISTAKE else AirflowException
            raise failure(f"ctrflow {self.stage} exited with {status}:\n{output}")
        return out

    def on_kill(self) -> None:
        if self._process:
            self._process.stop()

    def _arguments(self, out: str) -> list[str]:
        return [f"{out}/config.yaml"]  # as the plan task froze it


class PlanOperator(_StageOperator):
    """Checks and freezes the config and the list of input files. It comes first.

    :param config: A YAML file or a recipe's name.
    :param overrides: `KEY=VALUE` strings, as for `--set`.
    """

    stage = "plan"
    template_fields = (*_StageOperator.template_fields, "config", "overrides")

    def __init__(self, *, config: str, overrides: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.overrides = overrides

    def _arguments(self, out: str) -> list[str]:
        return [*(f"--set={override}" for override in self.overrides), "--", self.config]


class _ModelOperator(_StageOperator):
    """:param model: A key of the config's `models`."""

    template_fields = (*_StageOperator.template_fields, "model")

    def __init__(self, *, model: str = "default", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model = model

    def _arguments(self, out: str) -> list[str]:
        return [f"--model={self.model}", *super()._arguments(out)]


class EtlOperator(_StageOperator):
    """Fits the transform and encodes the rows."""

    stage = "etl"


class TrainOperator(_ModelOperator):
    """Trains one model."""

    stage = "train"


class EvaluateOperator(_ModelOperator):
    """Scores the held-out rows with one model."""

    stage = "evaluate"


class SelectOperator(_StageOperator):
    """Picks the best model."""

    stage = "select"


class ExportOperator(_StageOperator):
    """Writes and checks the Triton ensemble."""

    stage = "export"


class PromoteOperator(_StageOperator):
    """Registers the export in MLflow."""

    stage = "promote"


def _folder_name(run_id: str) -> str:
    """Whoever triggers a run chooses its id. A digest keeps cleaned ids apart."""
    clean = re.sub(r"[^A-Za-z0-9_-]", "-", re.sub(r"(\.\d+)?\+00:00$", "", run_id))[:100]
    return clean if clean == run_id else f"{clean}-{storage.fingerprint(run_id)[:8]}"
