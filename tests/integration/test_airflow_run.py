import os
import re
import sqlite3
import subprocess
import sys

from mlflow import MlflowClient

from support import ROOT, write_config


def test_make_demo_has_airflow_run_the_dag_to_near_the_best_auc(tmp_path, monkeypatch):
    monkeypatch.setenv("CTRFLOW_HOME", str(home := tmp_path / "home"))  # without another's champion
    done = subprocess.run(["make", "-s", "-C", ROOT, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    reached, best = (
        float(re.search(rf"{label} +AUC (\d\.\d+)", done.stdout)[1])
        for label in ("default, valid", "best reachable")
    )
    assert best - 0.01 < reached < best
    with sqlite3.connect(home / "airflow/airflow.db") as database:
        tasks = database.execute("select task_id, state from task_instance order by start_date")
        names = ["plan", "etl", "train_default", "evaluate_default", "select", "export", "promote"]
        assert tasks.fetchall() == [(name, "success") for name in names]
    client = MlflowClient(*[f"sqlite:///{home}/mlflow.db"] * 2)
    run = client.get_run(client.get_model_version_by_alias("demo", "champion").run_id)
    assert (run.info.status, round(run.data.metrics["valid_auc"], 4)) == ("FINISHED", reached)


def test_one_dag_run_trains_both_backends_and_exports_the_better(
    real_data, tmp_path, mlflow_client
):
    data = {"train": str(real_data / "ml-latest-small/ratings.csv")}
    data |= {"label": {"column": "rating", "above": 3}, "categorical": ["userId", "movieId"]}
    brief = {"steps": 30, "target_statistics": False}  # they alone would make it the better
    models = {"brief": brief, "thorough": {"backend": "tensorflow"}}
    write_config("both.yaml", "both", data=data, models=models)
    command = [sys.executable, "-m", "ctrflow_airflow.demo", ROOT / "dags", "both"]
    environment = os.environ | {"CTRFLOW_CONFIGS": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    runs = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("both").experiment_id])
    children = {run.data.params["backend"]: run for run in runs if "backend" in run.data.params}
    assert len(runs) == 3
    assert len({run.data.tags["ctrflow.data_digest.train"] for run in children.values()}) == 1
    aucs = {backend: run.data.metrics["valid_auc"] for backend, run in children.items()}
    assert 0.5 < aucs["torch"] < 0.78 < aucs["tensorflow"]
    champion = mlflow_client.get_model_version_by_alias("both", "champion")
    assert mlflow_client.get_run(champion.run_id).data.metrics["valid_auc"] == aucs["tensorflow"]
