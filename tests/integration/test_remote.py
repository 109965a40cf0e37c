"""A tracking server, an object store and a Dask cluster, each in processes of its own."""

import gzip
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from past_support import NEWS, news_logs, past_columns
from support import SHOP, SMALL, Encoded, run_etl_stage, shop_logs, wait_until, write_config
from training_support import assert_same_model, prepare, running, train

PYTHON = [sys.executable, "-m"]


@pytest.fixture
def cluster(start, free_port):
    """Call it once the environment that the workers need is set."""

    def launch():
        from distributed import Client

        port, local = free_port(), ["--host", "127.0.0.1", "--no-dashboard"]
        local += ["--dashboard-address", "127.0.0.1:0"]
        start(*PYTHON, "dask", "scheduler", "--port", port, *local, port=port)
        address = f"tcp://127.0.0.1:{port}"
        worker = [*PYTHON, "dask", "worker", address, "--nthreads", 1, "--no-nanny", *local]
        workers = [start(*worker) for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        return address, workers

    return launch


def test_a_tracking_server_gets_the_run_even_if_it_is_down_for_a_while(
    start, free_port, monkeypatch, cli
):
    from mlflow import MlflowClient

    port = free_port()
    server = [*PYTHON, "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    server += ["--backend-store-uri", "sqlite:///server.db"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    first = start(*server, port=port, **quiet)
    uri = f"http://127.0.0.1:{port}"
    (logs := shop_logs(2000)).to_csv("train.csv", index=False)
    model = SMALL | {"epochs": 100, "eval_every_steps": 100, "report_every_steps": 100}
    cli("etl", write_config(data=SHOP, models={"m": model}, tracking={"uri": uri}), "--out=out")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    frozen = ["out/config.yaml", "--out=out"]
    with running("train", *frozen, until="step 200:") as training:
        os.killpg(first.pid, signal.SIGKILL)
        assert training.wait() == 0
    assert "is down. The work continues" in Path("log.txt").read_text()
    for stage in ("evaluate", "select", "export"):
        cli(stage, *frozen)
    assert f"MLflow at {uri} failed" in cli("promote", *frozen, status=1)
    start(*server, port=port, **quiet)
    output = cli("promote", *frozen)
    run_id = json.loads(Path("out/plan.json").read_text())["mlflow_run_id"]
    assert f"{uri}/#/experiments/1/runs/{run_id}" in output
    metrics = json.loads(Path("out/evaluate/m/metrics.json").read_text())
    assert MlflowClient(uri).get_run(run_id).data.metrics["valid_auc"] == metrics["valid"]["auc"]
    (child,) = MlflowClient(uri).search_runs(["1"], "tags.`ctrflow.model` = 'm'")
    curve = MlflowClient(uri).get_metric_history(child.info.run_id, "curve/train_loss")
    history = json.loads(Path("out/train/m/history.json").read_text())["points"]
    assert sorted(point.step for point in curve) == [point["step"] for point in history]
    assert (child.info.status, child.data.params["epochs"]) == ("FINISHED", "100")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    champion, local = ctrflow.load_model("models:/test@champion"), ctrflow.load_model("out")
    assert (champion.predict(logs) == local.predict(logs)).all()


def test_a_whole_run_from_s3_to_s3_on_a_cluster(s3, cluster, cli):
    logs, folder = shop_logs(9000), Path("logs")
    for day in (1, 2, 3):
        (folder / f"day={day}").mkdir(parents=True)
    logs[:3000].to_csv(folder / "day=1/a.csv", index=False)
    (folder / "day=2/b.gz").write_bytes(gzip.compress(logs[3000:6000].to_csv().encode()))
    logs[6000:].to_parquet(folder / "day=3/c.parquet", row_group_size=1000)
    s3.put("logs", "bucket/logs", recursive=True)
    data = SHOP | {"train": "logs", "categorical": ["user", "item", "day"]}
    config = write_config(data=data, models={"m": SMALL})
    cli("run", config, "--out", "local")

    run = ["run", config, "--out", "s3://bucket/run", "--set=etl.partition_size=40000"]
    run += ["--set=data.train=s3://bucket/logs/day=*", f"--set=etl.scheduler={cluster()[0]}"]
    cli(*run)
    assert cli(*run).count("up to date") == 6
    s3.invalidate_cache()
    s3.get("bucket/run", "copy", recursive=True)
    Encoded("copy/etl").assert_same_as(Encoded("local/etl"))
    stored = [path for path in Path("copy").rglob("*") if path.is_file()]
    assert not [path for path in stored if b"not-to-be-stored" in path.read_bytes()]
    assert not [path for path in stored if "work" in path.parts]

    cli("predict", "s3://bucket/run", "s3://bucket/logs", "-o", "s3://bucket/scores.csv")
    cli("predict", "local", "logs", "-o", "scores.csv")
    np.testing.assert_allclose(
        pd.read_csv("s3://bucket/scores.csv"), pd.read_csv("scores.csv"), atol=1e-6
    )
    assert "does not exist" in cli(*run, "--set=data.train=s3://bucket/nope.csv", status=2)
    assert "s3://no-bucket" in cli("run", config, "--out", "s3://no-bucket/run", status=2)


def test_the_past_is_the_same_on_a_cluster_and_in_s3(s3, cluster, cli):
    news_logs(30).to_csv("train.csv", index=False)
    config = write_config(name="far_past", data=NEWS, models={"m": SMALL})
    cli("etl", config, "--out", "local")
    remote = ["--set=etl.partition_size=20000", f"--set=etl.scheduler={cluster()[0]}"]
    cli("run", config, "--out", "s3://bucket/run", *remote)
    s3.invalidate_cache()
    s3.get("bucket/run/etl", "copy", recursive=True)
    pd.testing.assert_frame_equal(past_columns("copy"), past_columns("local/etl"))
    assert Encoded("copy").json("past/newest/past.json") == Encoded("local/etl").json(
        "past/newest/past.json"
    )
    news_logs(31)[-50:].to_csv("more.csv")
    more = ["--from=s3://bucket/run", "--logs=more.csv", "--out=s3://bucket/fresh"]
    assert "50 new row(s)" in cli("refresh", config, *more)
    assert len(ctrflow.load_model("s3://bucket/fresh").predict(pd.read_csv("more.csv"))) == 50


@pytest.mark.parametrize("during", ["parsed", "scattered"])
def test_a_worker_that_is_killed_in_mid_run_changes_nothing(cluster, cli, during):
    cli("synth", "--rows", 150_000, "-o", "train.tsv")
    data = ctrflow.load_config("criteo-kaggle").data.model_dump(
        exclude_unset=True, exclude={"train"}
    )
    data["train"], etl = "train.tsv", {"min_count": 2, "partition_size": "1MB"}
    undisturbed = run_etl_stage(etl, **data)
    address, workers = cluster()
    seen = []

    def kill():
        wait_until(lambda: len(list(Path().glob(f"*/.ctrflow/work/etl/*/*.{during}"))) > 4)
        workers[0].kill()
        seen.extend(Path().glob(f"*/.ctrflow/work/etl/*/*.{during}"))

    killer = threading.Thread(target=kill)
    killer.start()
    disturbed = run_etl_stage(etl | {"scheduler": address}, **data)
    killer.join()
    assert 4 < len(seen) < 30, "the worker must die while there is work left"
    disturbed.assert_same_as(undisturbed)


def test_a_bad_row_on_a_cluster_is_the_users_mistake(cluster, cli):
    Path("train.csv").write_text(shop_logs(3000).to_csv(index=False) + "1,cheap,u,1,0\n")
    config = write_config(data=SHOP, etl={"scheduler": cluster()[0], "partition_size": 9000})
    assert "train.csv, line 3002: column price" in cli("etl", config, status=2)


def test_on_an_object_store_training_has_one_writer_and_resumes_after_a_kill(s3, cli):
    saving = {"steps": 2000, "eval_every_steps": 500, "checkpoint_every_steps": 200}
    prepare(m=saving)
    cli(*train("m"))
    remote = ["config.yaml", "--out", "s3://bucket/run"]
    cli("etl", *remote)
    endless = [
        "train",
        *remote,
        "--set=models.m.steps=1000000",
        "--set=models.m.keep_checkpoints=999",
    ]
    with running(*endless, until="checkpoint at step 400"):
        assert "Another process is running train/m" in cli(*endless, status=2)
    assert "resuming at step" in cli("train", *remote)
    s3.get("bucket/run/train/m/", "out/train/resumed/", recursive=True)
    assert_same_model("resumed", "m")
