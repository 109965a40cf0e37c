"""The provider, without a database. `integration/test_airflow_run.py` has Airflow run the DAG."""

import asyncio
import datetime
import json
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

from past_support import NEWS
from support import (
    DAILY,
    ROOT,
    SHOP,
    day,
    has_ended,
    shop_logs,
    wait_until,
    write_config,
    write_days,
)


@pytest.mark.parametrize(
    ("every", "cron"),
    [("1d", "0 0 * * *"), ("6h", "0 */6 * * *"), ("15m", "*/15 * * * *"), ("90m", "*/30 * * * *")],
)
def test_a_config_with_a_past_also_gets_a_dag_that_refreshes_in_each_period(every, cron):
    from ctrflow_airflow.factory import build_dags

    write_config(name="news", data=NEWS | {"past": {"every": every}}, schedule="0 3 * * *")
    dags = build_dags(".")
    assert dags["news"].timetable.expression == "0 3 * * *"
    assert dags["news.refresh"].timetable.timetable.expression == cron
    assert "news.champion" in repr(dags["news.refresh"].timetable.asset_condition)
    assert dags["news.refresh"].task_ids == ["refresh"]


def test_schedules_and_a_runs_date_are_in_the_time_zone():
    from ctrflow_airflow.configured import config_of_run
    from ctrflow_airflow.factory import build_dags

    data = NEWS | {"time": {"column": "t", "zone": "Asia/Tokyo"}, "past": {"every": "1d"}}
    write_config(name="news", data=data | {"train": "{date}.csv"}, schedule="0 3 * * *")
    dags = build_dags(".")
    for timetable in (dags["news"].timetable, dags["news.refresh"].timetable.timetable):
        assert timetable.timezone == "Asia/Tokyo"
    context = {"logical_date": datetime.datetime(2026, 3, 4, 18, tzinfo=datetime.UTC)}
    assert config_of_run("config.yaml", [], context, has_form=False).daily.date == "2026-03-05"


def test_each_config_becomes_a_dag_and_a_broken_one_hides_none(monkeypatch):
    write_config("a.yaml", "shop", data=SHOP, models={"x": {}, "y": {}})
    write_config("b.yml", "shop", data=SHOP)
    write_config("c.yaml", "typo", data=SHOP, modles={})
    write_config("d.yaml", "never", data=SHOP, schedule="0 25 * * *")
    pools = {"gpu": {"slots": 2}, "far": {"queue": "far"}}
    write_config(
        "e.yaml", "wide", data=SHOP, models={"m": {"pool": "gpu", "workers": 4}}, pools=pools
    )
    write_config("f.yaml", "far", data=SHOP, models={"m": {"pool": "far"}}, pools=pools)
    write_config("g.yaml", "gpus", data=SHOP, models={"m": {"pool": "gpus"}})
    monkeypatch.setenv("CTRFLOW_CONFIGS", os.getcwd())
    dags = runpy.run_path(ROOT / "dags/ctrflow_dags.py")
    assert {task.task_id: sorted(task.downstream_task_ids) for task in dags["shop"].tasks} == {
        "plan": ["etl"],
        "etl": ["select", "train_x", "train_y"],
        "train_x": ["evaluate_x"],
        "train_y": ["evaluate_y"],
        "evaluate_x": ["candidates"],
        "evaluate_y": ["candidates"],
        "candidates": ["select"],
        "select": ["export"],
        "export": ["promote"],
        "promote": [],
    }
    assert "also named shop" in dags["broken.b-yml"].description
    for name, problem in {
        "c": "unknown key modles",
        "d": "has a field out of range",
        "e": "Pool gpu has 2 slot(s), and model m takes 4",
        "f": "Set airflow.runs to shared storage",
        "g": "is not a pool. Did you mean gpu?",
    }.items():
        assert problem in dags[f"broken.{name}-yaml"].description


def test_airflow_finds_the_provider_and_parsing_loads_no_ml_package():
    code = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys(['numpy', 'pandas', 'kubernetes']))\n"
        f"assert 'demo' in runpy.run_path({str(ROOT / 'dags/ctrflow_dags.py')!r})\n"
        "print(*{'torch', 'dask', 'mlflow', 'pyarrow', 'onnxruntime'} & set(sys.modules))\n"
        "from airflow.providers_manager import ProvidersManager\n"
        "print('ctrflow' in ProvidersManager().providers)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout == "\nTrue\n", output.stderr


def test_text_stays_text_and_a_mistake_is_not_retried(tmp_path):
    from airflow.sdk.exceptions import AirflowFailException

    from ctrflow_airflow.operators import PlanOperator

    name = "$(touch pwned); 'x'.csv"
    shop_logs(20).to_csv(name, index=False)
    arguments = {"task_id": "plan", "config": str(write_config(data=SHOP)), "runs": "runs"}
    with pytest.raises(AirflowFailException, match=r"train\.csv does not exist"):
        PlanOperator(**arguments).execute({"run_id": "a"})
    plan = PlanOperator(**arguments, overrides=[f"data.train={name}"])
    out = Path(plan.execute({"run_id": "../../up"}))
    assert out.parent.parent == tmp_path / "runs"
    assert (out / "plan.json").is_file()
    assert not Path("pwned").exists()


def test_a_task_that_is_stopped_leaves_no_process():
    from ctrflow_airflow.process import StageProcess

    children = []

    def time_out(line):
        children.append(psutil.Process(int(line)))
        raise TimeoutError

    with pytest.raises(TimeoutError):
        StageProcess(["sh", "-c", "sleep 300 & echo $!; wait"]).follow(time_out)
    wait_until(lambda: has_ended(children[0]), seconds=10)
    assert has_ended(children[0])


def test_a_task_that_is_killed_outright_leaves_no_process():
    code = (
        "from ctrflow_airflow.process import StageProcess\n"
        "StageProcess(['sh', '-c', 'sleep 300 & echo $!; wait']).follow(print)"
    )
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as task:
        child = psutil.Process(int(task.stdout.readline()))
        task.kill()
    wait_until(lambda: has_ended(child), seconds=10)
    assert has_ended(child)


def test_pools_decide_the_slots_the_queue_and_the_interpreter():
    from ctrflow_airflow.factory import build_dag

    models = {"a": {"pool": "gpu", "workers": 2}, "b": {"pool": "tpu", "backend": "tensorflow"}}
    pools = {"gpu": {"queue": "big"}, "tpu": {"python": "/envs/tf/bin/python"}}
    models["c"], pools["default"] = {"pool": "cpu"}, {"python": "/envs/ml/bin/python"}
    airflow = {"runs": "s3://bucket/runs", "timeout_hours": 2}
    sections = {"models": models, "pools": pools, "airflow": airflow, "schedule": {"asset": "logs"}}
    dag = build_dag(write_config(data=SHOP, **sections), default_args={"retries": 5})
    placed = {task.task_id: (task.pool, task.pool_slots, task.queue) for task in dag.tasks}
    assert placed["train_a"] == ("gpu", 2, "big")
    assert placed["evaluate_a"] == ("gpu", 1, "big")
    assert placed["evaluate_b"] == placed["etl"] == ("default_pool", 1, "default")
    assert dag.get_task("train_c").launch == pools["default"]
    train = dag.get_task("train_b")
    assert (train.launch, train.retries) == (pools["tpu"], 5)
    assert train.execution_timeout == datetime.timedelta(hours=2)
    assert [asset.name for asset in dag.schedule] == ["logs"]


def test_two_groups_in_a_users_dag_have_their_own_folders():
    from airflow.sdk import DAG

    from ctrflow_airflow.factory import build_task_group

    config = write_config(data=SHOP)
    with DAG("mine") as dag:
        build_task_group(config, group_id="eu") >> build_task_group(config, group_id="us")
    assert dag.get_task("eu.promote").downstream_task_ids == {"us.plan"}
    assert [dag.get_task(f"{name}.etl").pipeline for name in ("eu", "us")] == ["mine.eu", "mine.us"]


def test_two_local_tasks_never_get_the_same_gpu(tmp_path, monkeypatch):
    from airflow.sdk.exceptions import AirflowFailException

    from ctrflow_airflow.operators import TrainOperator

    # In an interpreter's place: notes its GPUs, and stays until it is told to go.
    Path("python").write_text(
        '#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >>started\nuntil [ -e go ]; do sleep 0.05; done\n'
    )
    Path("python").chmod(0o755)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")

    def start(**arguments):
        task = TrainOperator(task_id="train", python=str(tmp_path / "python"), **arguments)
        (thread := threading.Thread(target=task.execute, args=[{"run_id": "a"}])).start()
        return thread

    def started():
        return Path("started").read_text().splitlines() if Path("started").exists() else []

    threads = [start(workers=2)]
    wait_until(lambda: started() == ["4,5"])
    threads += [start(workers=2), start(workers=1), start(pool="cpu")]
    wait_until(lambda: len(started()) == 3)
    assert sorted(started()) == ["", "4,5", "6"]
    Path("go").touch()
    for thread in threads:
        thread.join()
    assert len(started()[3].split(",")) == 2
    with pytest.raises(AirflowFailException, match=r"4 workers, and its pool 3 GPU"):
        TrainOperator(task_id="train", workers=4).execute({"run_id": "a"})


def test_the_form_is_validated_and_its_text_stays_text():
    from airflow.sdk.exceptions import ParamValidationError

    from ctrflow_airflow.factory import build_dag

    odd = "{{ 7 * 7 }} $(touch pwned) '\": [x]/{date}.csv"
    write_days([1, 2], rows=50)
    Path("logs").rename(odd.partition("/")[0])
    models = {"a": {"top_mlp": [3]}, "v1.2": {}}
    dag = build_dag(
        write_config(data=DAILY, models=models, daily={"incremental": True}), runs="runs"
    )
    for name, value in {"epochs": 0, "learning_rate": "x", "models": ["c"], "date": "soon"}.items():
        with pytest.raises(ParamValidationError):
            dag.params[name] = value
    values = {"data": odd, "epochs": 3, "date": day(3), "mode": "full", "promote": False}
    out = dag.get_task("plan").execute({"run_id": "a", "params": values})
    frozen = yaml.safe_load(Path(out, "config.yaml").read_text())
    assert frozen["data"]["train"] == [str(Path(odd).absolute())]
    assert frozen["models"] == {"a": {"top_mlp": [3], "epochs": 3}, "v1.2": {"epochs": 3}}
    assert frozen["daily"] == {"incremental": True, "rebuild": True, "date": day(3)}
    assert frozen["promotion"] == {"to": "none"}
    assert not Path("pwned").exists()


def test_the_sensor_takes_its_date_from_the_run_or_says_that_it_needs_one():
    from airflow.sdk.exceptions import AirflowFailException, TaskDeferred

    from ctrflow_airflow.sensors import DaySensor

    daily = {"marker": "logs/{date:%Y%m%d}/_SUCCESS", "wait_hours": 1e-5, "delay_days": 2}
    sensor = DaySensor(task_id="wait", config=str(write_config(data=DAILY, daily=daily)))
    with pytest.raises(AirflowFailException, match="this run has no date"):
        sensor.execute({})
    by_asset = {"triggering_asset_events": {"logs": [SimpleNamespace(extra={"date": day(5)})]}}
    with pytest.raises(TaskDeferred) as deferred:
        sensor.execute(by_asset)
    event = asyncio.run(anext(deferred.value.trigger.run())).payload
    with pytest.raises(AirflowFailException, match=r"logs/20260303/_SUCCESS is still missing"):
        sensor.resume({}, event)
    Path("logs/20260303").mkdir(parents=True)
    Path("logs/20260303/_SUCCESS").touch()
    assert asyncio.run(anext(deferred.value.trigger.run())).payload == {"problem": None}
    assert (
        sensor.execute({"logical_date": datetime.datetime(2026, 3, 5, tzinfo=datetime.UTC)}) is None
    )


def test_alerts_reach_the_callbacks_without_failing_the_task(tmp_path):
    from ctrflow_airflow.factory import build_dag

    notes = json.dumps({"alert": "version 2 is rejected", "outcome": "rejected"})
    Path("python").write_text(f"#!/bin/sh\necho '{notes}' >$CTRFLOW_NOTES\n")
    Path("python").chmod(0o755)
    heard, config, python = [], write_config(data=SHOP), str(tmp_path / "python")

    def hear(context):
        heard.append((context["reason"], str(context["exception"])))

    for arguments in (
        {"on_alert": [hear], "on_failure_callback": hear},
        {"on_failure_callback": hear},
        {"default_args": {"on_failure_callback": hear}},
    ):
        build_dag(config, python=python, **arguments).get_task("promote").execute({"run_id": "a"})
    assert heard == [("version 2 is rejected",) * 2] * 3
