"""Running a `ctrflow` command as a Kubernetes pod."""

import os
import re
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowException

from ctrflow.config.scheduling import Pod
from ctrflow.errors import UserError
from ctrflow.notes import NOTES_FILE, parse_notes
from ctrflow.storage import Json
from ctrflow_airflow.launching import Command, CommandResult

_CONTAINER = "base"  # as KubernetesPodOperator calls it
_TERMINATION_LOG = "/dev/termination-log"
_SECONDS_TO_STOP = 60  # for a checkpoint
_WITHOUT_CREDENTIALS = r"(https?://|databricks)[^@?]*"


class PodLaunch:
    def __init__(self, pod: Pod, task_id: str, workers: int) -> None:
        self._pod, self._task_id, self._workers = pod, task_id, workers
        self._operator: Any = None

    def operator(self, command: Command) -> Any:
        """Made when the task runs, so that no text of the command is taken for a template."""
        try:
            from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
            from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
        except ImportError:
            raise UserError(
                "A pool with kubernetes needs: pip install apache-airflow-providers-cncf-kubernetes"
            ) from None
        if self._pod.template and not os.path.isfile(self._pod.template):
            raise UserError(f"The pod template {self._pod.template} does not exist. Fix its path.")
        return KubernetesPodOperator(
            task_id=self._task_id,
            kubernetes_conn_id=self._pod.connection,
            pod_template_file=self._pod.template,
            full_pod_spec=PodGenerator.deserialize_model_dict(self._manifest(command)),
            startup_timeout_seconds=self._pod.start_timeout_seconds,
            termination_grace_period=_SECONDS_TO_STOP,
            log_pod_spec_on_failure=False,
            do_xcom_push=False,
        )

    def run(self, command: Command, context: Context) -> CommandResult:
        self._operator = self.operator(command)
        try:
            self._operator.execute_sync(context)
        except AirflowException:
            if not (ended := self._ended()) or not ended.exit_code:
                raise
        ended = self._ended()
        notes = parse_notes(ended and ended.message)
        status = ended.exit_code if ended else 0
        return CommandResult(status, notes, notes.get("error", "See its log."))

    def stop(self) -> None:
        if self._operator:
            self._operator.on_kill()

    def _ended(self) -> Any:
        status = getattr(self._operator.remote_pod, "status", None)
        containers = getattr(status, "container_statuses", None) or []
        return next((own.state.terminated for own in containers if own.name == _CONTAINER), None)

    def _manifest(self, command: Command) -> Json:
        pod, environment = self._pod, command.environment | {NOTES_FILE: _TERMINATION_LOG}
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "CTRFLOW_MLFLOW_URL"):
            if re.fullmatch(_WITHOUT_CREDENTIALS, os.environ.get(name, "")):
                environment[name] = os.environ[name]
        requests = {"cpu": pod.cpu, "memory": pod.memory}
        limits = {"memory": pod.memory, "nvidia.com/gpu": pod.gpus_per_worker * self._workers}
        limits["google.com/tpu"] = pod.tpus
        resources = {
            kind: {name: str(amount) for name, amount in amounts.items() if amount}
            for kind, amounts in (("requests", requests), ("limits", limits))
        }
        container = {
            "name": _CONTAINER,
            "image": pod.image,
            "command": ["ctrflow"],
            "args": list(map(_literal, command.arguments)),
            "env": [{"name": name, "value": _literal(text)} for name, text in environment.items()],
            "envFrom": [{"secretRef": {"name": name}} for name in pod.secrets],
            "resources": _given(resources),
        }
        spec = {
            "containers": [_given(container)],
            "nodeSelector": pod.node_selector,
            "serviceAccountName": pod.service_account,
        }
        name = re.sub("[^a-z0-9]+", "-", f"ctrflow-{self._task_id}".lower())[:50].strip("-")
        return {
            "metadata": _given({"name": name, "namespace": pod.namespace}),
            "spec": _given(spec),
        }


def _literal(text: str) -> str:
    """Kubernetes would replace `$(NAME)` by a variable, which may be a secret."""
    return text.replace("$", "$$")


def _given(fields: Json) -> Json:
    """An empty field would override the template's."""
    return {key: value for key, value in fields.items() if value}
