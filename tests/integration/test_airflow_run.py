import re
import sqlite3
import subprocess

from support import ROOT


def test_make_demo_has_airflow_run_the_dag_to_near_the_best_auc(home, mlflow_client):
    done = subprocess.run(["make", "-s", "-C", ROOT, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    reached, best = (
        float(re.search(rf"{label} +AUC (\d\.\d+)", done.stdout)[1])
        for label in ("dlrm, valid", "best reachable")
    )
    assert best - 0.01 < reached < best
    with sqlite3.connect(home / "airflow/airflow.db") as database:
        tasks = database.execute("select task_id, state from task_instance order by start_date")
        names = ["plan", "etl", "train_dlrm", "evaluate_dlrm", "select", "export", "promote"]
        assert tasks.fetchall() == [(name, "success") for name in names]
    run = mlflow_client.get_run(mlflow_client.get_model_version_by_alias("demo", "champion").run_id)
    assert (run.info.status, round(run.data.metrics["valid_auc"], 4)) == ("FINISHED", reached)
