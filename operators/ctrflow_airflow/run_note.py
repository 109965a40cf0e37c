"""A run's verdict, as its note.

Airflow lets no task write a note. So a task leaves its verdict in an XCom, and the scheduler copies
that when the run ends.
"""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from airflow.listeners import hookimpl

from ctrflow_airflow import VERDICT
from ctrflow_airflow.markdown import bold, plain

_LONGEST = 1000  # Airflow's column
_MARK = "<!--ctrflow-->"  # ends each of our lines, unseen, so that a person's lines can stay
_LINKS = {"report": "Report", "mlflow": "MLflow run"}


class NoteListener:
    @hookimpl
    def on_dag_run_success(self, dag_run: Any, msg: str) -> None:
        _write(dag_run)

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        _write(dag_run)


def note_with(earlier: str | None, verdicts: Mapping[str, Mapping[str, Any]]) -> str:
    """`verdicts` are by task id. What does not fit is cut, beginning with the details."""
    kept = "\n".join(line for line in (earlier or "").split("\n") if not line.endswith(_MARK))
    kept = kept.strip()
    ordered = sorted(verdicts.items(), key=lambda own: (own[1].get("outcome") == "failed", own[0]))
    room, lines = _LONGEST - len(kept), []
    for opening, text in _paragraphs(dict(ordered)):
        space = room - len(f"{opening}{_MARK}\n\n")
        if len(text) > space > 40:
            text = text[: space - 3].rpartition(" ")[0] + "..."
        if len(text) <= space:
            lines.append(opening + text + _MARK)
            room = space - len(text)
    return "\n\n".join(filter(None, [*lines, kept]))


def _paragraphs(verdicts: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Each as a part that must be whole, and one that may be cut."""
    for task, verdict in verdicts.items():
        if verdict.get("outcome") != "failed":
            group, headline = task.rpartition(".")[0], verdict.get("headline") or "Done"
            yield bold(f"{group}: {headline}" if group else headline), ""
            urls = {title: verdict[key] for key, title in _LINKS.items() if verdict.get(key)}
            if links := [f"[{title}]({quote(url, ':/#?=%')})" for title, url in urls.items()]:
                yield " · ".join(links), ""
    for task, verdict in verdicts.items():
        opening = f"**{plain(task)} failed:** " if verdict.get("outcome") == "failed" else ""
        if summary := verdict.get("summary"):
            yield opening, plain(summary)


def _write(dag_run: Any) -> None:
    from airflow.models import TaskInstance
    from airflow.models.xcom import XComModel
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    if (session := object_session(dag_run)) is None:
        return
    query = (
        select(XComModel.task_id, XComModel.value)
        .join(XComModel.task)
        .where(XComModel.dag_run_id == dag_run.id, XComModel.key == VERDICT)
        .where(TaskInstance.state.in_(("success", "failed")))  # a cleared task keeps its XComs
    )
    verdicts = {task: own for task, own in session.execute(query) if isinstance(own, dict)}
    if verdicts or _MARK in (dag_run.note or ""):
        dag_run.note = note_with(dag_run.note, verdicts)
