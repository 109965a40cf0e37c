"""What the operators share: launching a stage, and passing on what it reports."""

import re
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from ctrflow import storage
from ctrflow.config.loading import validate
from ctrflow.config.scheduling import Pool
from ctrflow.errors import UserError
from ctrflow.notes import TASK_URL
from ctrflow.storage import Json
from ctrflow_airflow import VERDICT
from ctrflow_airflow.gpus import visible_gpus
from ctrflow_airflow.launching import Command, CommandResult, LocalLaunch
from ctrflow_airflow.links import MlflowLink
from ctrflow_airflow.markdown import one_line
from ctrflow_airflow.pods import PodLaunch
from ctrflow_airflow.process import OUTPUT_MARK

Callback = Callable[[Context], None]
_USER_MISTAKE = 2
_VERDICT_KEYS = ("outcome", "version", "live", "headline", "summary", "report", "mlflow")
_LONGEST_HEADLINE = 120


class StageOperator(BaseOperator):
    """The base of the operators. It launches a stage's command, and streams the output to its log.

    A task works in the folder `RUNS/PIPELINE/RUN_ID`, which it returns as its XCom. Its result
    shows in the column Map Index, unless you give a `map_index_template`. Its Details link to its
    MLflow run, if there is a tracking server; set `CTRFLOW_MLFLOW_URL` if browsers reach that at
    another address. `runs` and `python` are templated. Other arguments go to `BaseOperator`.

    A mistake in the config or the data fails without a retry. Clearing, timing out or killing the
    task sends its processes SIGTERM, and SIGKILL 30 seconds later.

    :param runs: A folder or URL that all workers reach. By default, `runs` in `CTRFLOW_HOME`.
    :param pipeline: Sets the folders of two pipelines in one DAG apart. By default, the DAG's id.
    :param python: An interpreter that has ctrflow. By default, Airflow's own.
    :param launch: The `python`, `gpus` or `kubernetes` of an entry of a config's `pools`.
    :param on_alert: Callbacks for a stop by the data check, a rejected or held model, or an old
        champion. They get the task's context, with the message in `reason` and `exception`. By
        default, the task's `on_failure_callback`, or else the DAG's.
    """

    stage: ClassVar[str]
    template_fields: Sequence[str] = ("runs", "python")
    operator_extra_links: Sequence[Any] = (MlflowLink(),)
    ui_color = "#d7ecff"

    def __init__(
        self,
        *,
        runs: str | None = None,
        pipeline: str | None = None,
        python: str | None = None,
        launch: Mapping[str, Any] | None = None,
        on_alert: Callback | Sequence[Callback] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.runs = runs
        self.pipeline = pipeline
        self.python = python
        self.launch = launch
        self.on_alert = on_alert
        self.notes: Json = {}
        # The one text that a task can set, and that Airflow's lists of tasks show.
        self.map_index_template = self.map_index_template or "{{ task.headline }}"
        self._running: LocalLaunch | PodLaunch | None = None

    @property
    def headline(self) -> str:
        """The stage's result in one line, once it has run."""
        text = one_line(self.notes.get("headline", ""))
        return text if len(text) <= _LONGEST_HEADLINE else f"{text[: _LONGEST_HEADLINE - 3]}..."

    def execute(self, context: Context) -> str:
        runs = storage.absolute(self.runs or storage.home() / "runs").rstrip("/")
        out = f"{runs}/{self.pipeline or self.dag_id}/{_folder_name(context['run_id'])}"
        try:
            result = self._run(self._command(context, out), context)
        except UserError as error:
            self._report_failure(context, str(error))
            raise AirflowFailException(str(error)) from None
        self._take_notes(context, result.notes)
        if alert := self.notes.get("alert"):
            self._raise_alert(context, alert, is_failing=bool(result.status))
        if result.status:
            # A retry cannot fix a user's mistake, and AirflowFailException is not retried.
            failure = AirflowFailException if result.status == _USER_MISTAKE else AirflowException
            is_stopped = result.status == 128 + signal.SIGTERM
            reason = "It was stopped." if is_stopped else self.notes.get("error") or result.output
            last_line = reason.strip().rpartition("\n")[2]  # of a traceback
            self._report_failure(context, last_line if reason == result.output else reason)
            raise failure(f"ctrflow {self.stage} exited with {result.status}:\n{reason}")
        self._push_verdict(context)
        self._succeeded(context, out)
        return out

    def on_kill(self) -> None:
        if self._running:
            self._running.stop()

    def _command(self, context: Context, out: str) -> Command:
        return Command([self.stage, f"--out={out}", f"{out}/config.yaml"], {})  # as plan froze it

    def _succeeded(self, context: Context, out: str) -> None:
        pass

    def _workers(self) -> int:
        """The processes that could each use a GPU."""
        return 0

    def _run(self, command: Command, context: Context) -> CommandResult:
        pool, workers = validate(Pool, dict(self.launch or {}), "launch"), self._workers()
        if page := getattr(context.get("ti"), "log_url", None):
            command.environment[TASK_URL] = page
        if pool.kubernetes:
            self._running = PodLaunch(pool.kubernetes, self.task_id, max(workers, 1))
            return self._running.run(command, context)
        gpus = pool.gpus
        if gpus is None:
            gpus = [] if self.pool in ("cpu", "tpu") else visible_gpus() or None
        self._running = LocalLaunch(self.python or pool.python, gpus if workers else None, workers)
        return self._running.run(command, self._say, lambda notes: self._take_notes(context, notes))

    def _say(self, line: str) -> None:
        self.log.info("%s %s", OUTPUT_MARK, line)

    def _take_notes(self, context: Context, notes: Json) -> None:
        """Airflow would show the links only once the task has ended."""
        for link in self.operator_extra_links:
            if "ti" in context and notes.get(link.note) not in (None, self.notes.get(link.note)):
                context["ti"].xcom_push(link.xcom_key, notes[link.note])
        self.notes |= notes

    def _report_failure(self, context: Context, reason: str) -> None:
        self.notes |= {"outcome": "failed", "headline": reason, "summary": one_line(reason)}
        self._push_verdict(context)

    def _push_verdict(self, context: Context) -> None:
        if "ti" in context and "outcome" in self.notes:
            context["ti"].xcom_push(VERDICT, {key: self.notes.get(key) for key in _VERDICT_KEYS})

    def _raise_alert(self, context: Context, alert: str, *, is_failing: bool) -> None:
        """A task that fails reaches the callbacks for failure by itself."""
        of_dag = self.dag.on_failure_callback if self.get_dag() else None
        chosen: Any = self.on_alert or (None if is_failing else self.on_failure_callback or of_dag)
        details: Any = {**context, "reason": alert, "exception": AirflowException(alert)}
        for callback in chosen if isinstance(chosen, Sequence) else filter(None, [chosen]):
            try:
                callback(details)
            except Exception:
                self.log.exception("A callback for the alert failed")


def _folder_name(run_id: str) -> str:
    """Whoever triggers a run chooses its id. A digest keeps cleaned ids apart."""
    clean = re.sub(r"[^A-Za-z0-9_-]", "-", re.sub(r"(\.\d+)?\+00:00$", "", run_id))[:100]
    return clean if clean == run_id else f"{clean}-{storage.fingerprint(run_id)[:8]}"
