"""The provider, without a database. `integration/test_airflow_run.py` has Airflow run the DAG."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import ROOT, SHOP, has_ended, shop_logs, wait_until, write_config


def test_each_config_becomes_a_dag_and_a_broken_one_hides_none(monkeypatch):
    write_config("a.yaml", "shop", data=SHOP, models={"x": {}, "y": {}})
    write_config("b.yml", "shop", data=SHOP)
    write_config("c.yaml", "typo", data=SHOP, modles={})
    monkeypatch.setenv("CTRFLOW_CONFIGS", os.getcwd())
    dags = runpy.run_path(ROOT / "dags/ctrflow_dags.py")
    assert {task.task_id: sorted(task.downstream_task_ids) for task in dags["shop"].tasks} == {
        "plan": ["etl"],
        "etl": ["train_x", "train_y"],
        "train_x": ["evaluate_x"],
        "train_y": ["evaluate_y"],
        "evaluate_x": ["select"],
        "evaluate_y": ["select"],
        "select": ["export"],
        "export": ["promote"],
        "promote": [],
    }
    assert "also named shop" in dags["broken.b-yml"].description
    assert "unknown key modles" in dags["broken.c-yaml"].description


def test_airflow_finds_the_provider_and_parsing_loads_no_ml_package():
    code = (
        "import runpy, sys\n"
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
