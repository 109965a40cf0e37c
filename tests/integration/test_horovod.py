"""Real Horovod ranks give one process's model. Their interpreter has no torch."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from recipe_support import NARROW
from support import ROOT, SHOP, read, shop_logs, write_config
from training_support import (
    ISOLATED,
    MODEL,
    TENSORFLOW,
    assert_a_killed_child_ends_the_resumed_job,
    assert_same_model,
    prepare,
    running,
    train,
)

TOLERANCE = 1e-5
TWO = TENSORFLOW | {"workers": 2}
WIDTHS = {"embedding_dims": {"user": 14, "day": 3}}


@pytest.fixture(autouse=True)
def horovod(side_environment):
    return side_environment("horovod")


@pytest.fixture
def without_torch(horovod):
    def run(*arguments):
        command = [horovod / "python", "-m", "ctrflow", *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "pipeline")}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_two_ranks_equal_one_process_for_each_strategy_and_input(cli):
    layouts = {
        f"{strategy}-{mode}": {"strategy": strategy, "input": mode, "column_slice_above": 2000}
        for strategy in ("basic", "memory_balanced", "memory_optimized")
        for mode in ("model_parallel", "data_parallel")
    }
    models = {name: TWO | {"sharding": layout} for name, layout in layouts.items()}
    models["one-rank"] = TENSORFLOW | {"distribution": "horovod"}
    prepare(**{name: WIDTHS | m for name, m in (models | {"single": TENSORFLOW}).items()})
    cli("train", "config.yaml", "--out", "out")
    expected = pytest.approx(read("out/train/single/summary.json")["valid"], abs=TOLERANCE)
    for name in models:
        assert_same_model(name, "single", TOLERANCE)
        assert read(f"out/train/{name}/summary.json")["valid"] == expected
    plans = [read(f"out/train/{name}/placement.json")["tables"] for name in layouts]
    assert {plan["user"]["placement"] for plan in plans} == {"column_wise"}
    assert len(set(map(str, plans))) == 3


def test_a_rank_without_tables_and_a_last_batch_of_one_row(cli):
    shop_logs(11).to_csv("train.csv", index=False)
    model = MODEL | {"batch_size": 5, "epochs": 2}
    data = SHOP | {"valid": "train.csv", "categorical": ["user"]}
    models = {"torch": model, "plain": model | TWO}
    models["xla"] = model | TWO | {"xla": True, "sharding": {"input": "data_parallel"}}
    config = write_config(data=data, etl={"min_count": 1}, models=models)
    for stage in ("etl", "train"):
        cli(stage, config, "--out", "out")
    for name in ("plain", "xla"):
        assert_same_model(name, "torch", TOLERANCE)


def test_a_checkpoint_of_two_ranks_resumes_in_an_environment_without_torch(cli, without_torch):
    model = {"optimizer": "adam", "learning_rate": 0.005, "embedding_dims": {"day": 2}}
    prepare(torch=model, moved=model | TENSORFLOW | {"checkpoint_every_steps": 20})
    cli(*train("torch"))
    cli(*train("moved", "steps=20", "workers=2", "sharding.column_slice_above=1"))
    resumed = without_torch(*train("moved"))
    assert resumed.returncode == 0, resumed.stderr
    assert "resuming at step 20" in resumed.stderr
    assert_same_model("moved", "torch", TOLERANCE)
    refused = without_torch("evaluate", *train("moved")[1:])
    assert (refused.returncode, refused.stderr[-18:]) == (2, "pip install torch\n")


def test_ranks_stay_on_loopback_save_on_sigterm_and_end_together():
    prepare(m=TWO | {"steps": 10**6, "eval_every_steps": 10**6, "report_every_steps": 20})
    with running(*train("m"), until="step 20: loss") as process:
        ranks = psutil.Process(process.pid).children()
        assert {c.laddr.ip for rank in ranks for c in rank.net_connections()} == {"127.0.0.1"}
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    with running(*train("m"), until=": loss") as process:
        assert_a_killed_child_ends_the_resumed_job(process, "Worker 1")


def test_horovodrun_starts_the_same_command(cli, start, horovod):
    prepare(one={}, two=TENSORFLOW | {"distribution": "horovod"})
    cli(*train("one"))
    launcher = [horovod / "horovodrun", "--gloo", "-np", "2", "--network-interface", "lo"]
    command = [*ISOLATED, *launcher, horovod / "python", "-m", "ctrflow", *train("two")]
    status = start(*command, PYTHONPATH=str(ROOT / "pipeline")).wait(240)
    assert status == 0, Path("server-0.log").read_text()
    assert read("out/train/two/summary.json")["workers"] == 2
    assert_same_model("two", "one", TOLERANCE)


def test_the_recipe_learns_from_synthetic_batches(cli, without_torch):
    """The published rate suits 65,536 rows a step, so it shrinks with the batch."""
    model = NARROW | {"batch_size": 128, "learning_rate": 0.5, "warmup_steps": 80}
    model |= {"decay_start": 480, "decay_steps": 240}
    settings = [f"--set=models.main.{key}={value}" for key, value in model.items()]
    settings.append("--set=data.train={synthetic: 90000, table_rows: 30}")
    arguments = ["criteo-dlrm-horovod", "--out", "out", *settings]
    cli("etl", *arguments)
    trained = without_torch("train", *arguments)
    assert trained.returncode == 0, trained.stderr
    cli("run", *arguments)
    assert read("out/evaluate/main/metrics.json")["valid"]["auc"] > 0.8
    assert read("out/train/main/summary.json")["rows"] == 90000 // 128 * 128
    assert Path("out/convert/main/tables.npz").is_file()
