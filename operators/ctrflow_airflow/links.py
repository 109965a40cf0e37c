"""The buttons on a task's page. The stage itself finds their addresses."""

from typing import Any, ClassVar

from airflow.sdk import BaseOperatorLink


class _NotedLink(BaseOperatorLink):
    note: ClassVar[str]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(operator.notes.get(self.note, ""))


class MlflowLink(_NotedLink):
    name, note = "MLflow run", "mlflow"


class ReportLink(_NotedLink):
    name, note = "Report", "report"
