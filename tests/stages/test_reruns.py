"""A rerun redoes only what is stale, and touches nothing of the user's."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import ctrflow
from support import SHOP, SMALL, shop_logs, write_config

STEPS = ["etl", "train a", "evaluate a", "train b", "evaluate b", "select", "export", "promote"]
RUN = ["run", "config.yaml", "--out", "out"]


@pytest.fixture(autouse=True)
def project():
    shop_logs(3000).to_csv("train.csv", index=False)
    shop_logs(300, seed=1).to_csv("test.csv", index=False)
    hopeless = SMALL | {"optimizer": "sgd", "learning_rate": 1e-9}
    write_config(
        data=SHOP | {"test": "test.csv"},
        models={"a": hopeless, "b": SMALL | {"eval_every_steps": 7}},
    )


def redone(output):
    return [step for step in STEPS if f"{step}: up to date" not in output]


def test_each_change_redoes_only_what_depends_on_it(cli):
    assert redone(cli(*RUN)) == STEPS
    assert json.loads(Path("out/select/selection.json").read_text())["model"] == "b"
    assert redone(cli(*RUN)) == []
    assert redone(cli("run", "out/config.yaml", "--out", "out")) == []
    assert redone(cli(*RUN, "--set=etl.workers=1", "--set=models.b.device=cpu")) == []

    os.utime("train.csv")
    assert redone(cli(*RUN)) == ["etl", "promote"]
    shop_logs(300, seed=2).to_csv("test.csv", index=False)
    assert redone(cli(*RUN)) == ["etl", "evaluate a", "evaluate b", "select", "promote"]
    assert redone(cli(*RUN, "--set=models.a.top_mlp=[3]")) == [
        "train a",
        "evaluate a",
        "select",
        "promote",
    ]
    Path("out/train/a/model/dense.safetensors").write_bytes(b"damaged")
    assert redone(cli(*RUN, "--set=models.a.top_mlp=[3]")) == ["train a"]
    assert (
        redone(cli(*RUN, "--set=models.a.top_mlp=[3]", "--set=export.max_batch_size=8"))
        == STEPS[-2:]
    )

    # The same shapes with swapped ids: only fingerprints can tell.
    logs = Path("train.csv").read_text()
    Path("train.csv").write_text(logs.replace("u1,", "@").replace("u2,", "u1,").replace("@", "u2,"))
    assert "out/etl is missing or out of date" in cli("export", *RUN[1:], status=2)
    cli("etl", *RUN[1:])
    assert "Run `ctrflow train` first" in cli("export", *RUN[1:], status=2)
    assert redone(cli(*RUN)) == STEPS[1:]


@pytest.mark.parametrize(
    "name",
    ["config.yaml", "plan.json", "etl", "etl/model_size.json", "train/a/x", "export/manifest.json"],
)
def test_a_file_in_the_way_stops_the_run_before_any_work(cli, name):
    theirs = Path("out", name)
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    output = cli(*RUN, status=2)
    assert f"out/{name}" in output
    assert "elete" not in output
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == "mine"


def test_the_users_files_outlive_a_redone_stage(cli):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    etl = ["etl", *RUN[1:]]
    cli(*etl, "--set=etl.partition_size=3000")
    Path("out/etl/train/notes.txt").write_text("mine")
    cli(*etl, "--set=etl.min_count=5")
    assert sorted(os.listdir("out/etl/train")) == ["notes.txt", "part-000000.parquet"]
    Path("out/etl/train/part-000001.parquet").write_text("mine")
    assert "part-000001.parquet is in the way" in cli(
        *etl, "--set=etl.partition_size=3000", status=2
    )
    assert "up to date" in cli(*etl, "--set=etl.min_count=5")
    for name in ("notes.txt", "etl/train/notes.txt", "etl/train/part-000001.parquet"):
        assert Path("out", name).read_text() == "mine"
    assert "config.yaml is in the way" in cli("etl", "config.yaml", "--out", ".", status=2)


def test_a_stage_without_its_manifest_or_folder_is_redone(cli):
    cli("etl", *RUN[1:])
    for remove in (Path("out/etl/manifest.json").unlink, lambda: shutil.rmtree("out/etl")):
        remove()
        assert "up to date" not in cli("etl", *RUN[1:])


def test_the_plan_pins_the_config_and_the_files(cli):
    cli("plan", *RUN[1:], "--set", "data.train=train*.csv")
    Path("config.yaml").write_text("broken")
    shop_logs(50).to_csv("train_late.csv", index=False)
    cli("etl", "out/config.yaml", "--out", "out")
    splits = json.loads(Path("out/etl/profile.json").read_text())["splits"]
    assert splits["train"]["rows"] + splits["valid"]["rows"] == 3000
    shutil.rmtree("out/etl")
    shop_logs(50).to_csv("train.csv", index=False)
    assert "train.csv has changed" in cli("etl", "out/config.yaml", "--out", "out", status=2)


def test_a_second_writer_is_refused(cli):
    with FileLock("out/.ctrflow/locks/etl.lock"):
        assert "Another process is running etl" in cli(*RUN, status=2)


def test_sigterm_marks_the_run_killed_and_keeps_the_finished_stages(cli, mlflow_client):
    endless = [*RUN, "--set=models.a.epochs=100000"]
    with subprocess.Popen(
        [sys.executable, "-m", "ctrflow", *endless], stderr=subprocess.PIPE
    ) as run:
        assert any(re.match(rb"train a: dlrm, [\d,]+ steps of", line) for line in run.stderr)
        run.send_signal(signal.SIGTERM)
        assert b"Traceback" not in run.stderr.read()
    assert run.returncode == 143
    run_id = json.loads(Path("out/plan.json").read_text())["mlflow_run_id"]
    assert mlflow_client.get_run(run_id).info.status == "KILLED"
    assert "etl: up to date" in cli("etl", *RUN[1:])


def test_mlflow_has_the_pipeline_its_models_and_one_version(mlflow_client):
    def children(result):
        parent = mlflow_client.get_run(result.mlflow_run_id)
        query = f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'"
        runs = mlflow_client.search_runs([parent.info.experiment_id], query)
        assert {run.info.status for run in [parent, *runs]} == {"FINISHED"}
        return parent, {run.info.run_name: run for run in runs}

    first = ctrflow.run("config.yaml", "out", {"name": "tracked"})
    assert ctrflow.run("config.yaml", "out", {"name": "tracked"}) == first
    second = ctrflow.run("config.yaml", "out", {"name": "tracked", "models.a.top_mlp": [3]})
    assert second.mlflow_run_id != first.mlflow_run_id
    for result in (first, second):  # in the second, b is reused
        parent, models = children(result)
        assert sorted(models) == ["a", "b"]
        assert parent.data.params["etl.min_count"] == "2"
        assert models["b"].data.params["learning_rate"] == "0.02"
        assert models["b"].data.metrics["rows_per_second"] > 0
        for run in (parent, models["b"]):
            assert run.data.metrics["test_auc"] == result.metrics["test"]["auc"]
        for curve in ("curve/train_loss", "curve/valid_auc"):
            assert len(mlflow_client.get_metric_history(models["b"].info.run_id, curve)) >= 6
        curve = mlflow_client.get_metric_history(models["b"].info.run_id, "curve/valid_auc")
        by_step, own = {point.step: point.value for point in curve}, models["b"].data.metrics
        assert own["kept_step/valid_auc"] == by_step[own["best_step"]]
        assert own["last_step/valid_auc"] == by_step[max(by_step)] == own["curve/valid_auc"]
        top = next(iter(json.loads(Path("out/evaluate/b/importance.json").read_text())))
        assert f"Top columns: {top}" in parent.data.tags["mlflow.note.content"]
        digests = json.loads(Path("out/etl/dataset.json").read_text())["digests"]
        assert {used.dataset.digest for used in parent.inputs.dataset_inputs} == {*digests.values()}
        artifacts = {item.path for item in mlflow_client.list_artifacts(result.mlflow_run_id)}
        assert artifacts >= {
            "config.yaml",
            "model_size.json",
            "importance.json",
            "inputs.json",
            "metrics.json",
            "profile.json",
            "export",
        }
    assert len(mlflow_client.search_model_versions("name = 'tracked'")) == 1
    assert int(mlflow_client.get_model_version_by_alias("tracked", "champion").version) == 1
