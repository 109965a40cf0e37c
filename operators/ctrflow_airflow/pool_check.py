"""Finding the tasks that would wait for their pool forever.

Tasks cannot read Airflow's database. So the scheduler looks when a run starts, and leaves what it
finds in the run's conf, where the first task fails with it.
"""

from typing import Any

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from ctrflow_airflow import POOL_PROBLEMS
from ctrflow_airflow.run_note import NoteListener

_IN_POOLS = ("TrainOperator", "EvaluateOperator")


class _Listener:
    @hookimpl
    def on_dag_run_running(self, dag_run: Any, msg: str) -> None:
        tasks = dag_run.dag.tasks if dag_run.dag else []
        if not (own := [task for task in tasks if task.task_type in _IN_POOLS]):
            return

        from airflow.models import Pool
        from sqlalchemy import select
        from sqlalchemy.orm import object_session

        from ctrflow.config.remote import absent_pool, too_few_slots

        if (session := object_session(dag_run)) is None:
            return
        slots = {row.pool: row.slots for row in session.execute(select(Pool.pool, Pool.slots))}
        problems = {}
        for task in own:
            pool, needed, who = task.pool, task.pool_slots, f"task {task.task_id}"
            if pool not in slots:
                most = max(other.pool_slots for other in own if other.pool == pool)
                problems[task.task_id] = absent_pool(pool, most, who)
            elif 0 < slots[pool] < needed:  # a pool of 0 slots is one that someone has paused
                problems[task.task_id] = too_few_slots(pool, slots[pool], needed, who)
        conf = dict(dag_run.conf or {})
        if conf.pop(POOL_PROBLEMS, None) or problems:
            dag_run.conf = conf | ({POOL_PROBLEMS: problems} if problems else {})


class Plugin(AirflowPlugin):
    """All that ctrflow runs in the scheduler."""

    name = "ctrflow"
    listeners = [_Listener(), NoteListener()]  # noqa: RUF012
