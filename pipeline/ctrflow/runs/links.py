"""Links between a scheduler's task and its MLflow run, in both directions."""

import os
from urllib.parse import quote

from ctrflow.artifacts.run_folder import REPORT
from ctrflow.notes import TASK_URL, add_notes, is_scheduled
from ctrflow.runs.run import Run


def exchange(run: Run, command: str, model: str | None) -> None:
    if not is_scheduled():
        return
    tracked = run.tracked.child(model) if model else run.tracked
    with tracked.store.unless_down():
        if url := tracked.url:
            add_notes(mlflow=url, report=f"{url}/artifacts/{REPORT}")
        if command in ("plan", "train") and (task := os.environ.get(TASK_URL)):
            page = quote(task if model else task.partition("/tasks/")[0], safe=":/?=&%")
            tracked.set_tag("ctrflow.airflow", page)
            tracked.describe("airflow", f"[Open in Airflow]({page})")
