"""Tasks at the gate, and along a daily lineage."""

from pathlib import Path

import numpy as np
import pytest

import ctrflow
import signals
from support import day, read, write_config


def test_a_model_that_gives_up_a_task_is_rejected_unless_the_task_is_not_guarded():
    (logs := signals.outcomes(12_000)).to_parquet("train.parquet")
    signals.outcomes(8000, seed=1).to_parquet("valid.parquet")
    data = {"train": "train.parquet", "valid": "valid.parquet", "label": "y", **signals.TASKS}
    config = write_config(name="guarded_tasks", data=data, models={"m": {"epochs": 4}})
    assert ctrflow.run(config, "first").outcome == "promoted"
    logs.assign(liked=np.roll(logs["liked"], 1)).to_parquet("train.parquet")
    result = ctrflow.run(config, "second")
    assert result.outcome == "rejected"
    assert all(reason.startswith("Task like:") for reason in result.reasons)
    assert ctrflow.run(config, "second", {"promotion.tasks": ["buy"]}).outcome == "promoted"
    for out, is_weak in (("first", False), ("second", True)):
        assert ("he task like" in Path(out, "evaluate/m/report.html").read_text()) == is_weak


def test_a_task_whose_logging_breaks_is_rejected_and_a_dropped_one_is_named(cli):
    logs, later = signals.outcomes(8000), signals.outcomes(4000, seed=1)
    data = {"train": "train.parquet", "valid": "valid.parquet", "label": "y", **signals.TASKS}
    config = write_config(name="broken", data=data, models={"m": {"epochs": 4}})

    def run(out, train, valid):
        train.to_parquet("train.parquet")
        valid.to_parquet("valid.parquet")
        return ctrflow.run(config, out)

    assert run("sound", logs, later).outcome == "promoted"
    [reason] = run("both", logs.assign(liked=0), later.assign(liked=0)).reasons
    assert reason.startswith("Task like: It is 0 in every training row")
    [reason] = run("newest", logs[:-1], later.assign(liked=0)).reasons
    assert reason.startswith("Task like: No positive was observed")

    data["tasks"] = {name: data["tasks"][name] for name in ("buy", "watch")}
    write_config(name="broken", data=data, models={"m": {"epochs": 4}})
    assert "Version 1 serves score_like, and this model" in cli("run", "config.yaml", "--out=less")


@pytest.mark.parametrize("architecture", ["autofm", "ple"])
def test_a_task_joins_a_lineage_without_a_rebuild(cli, architecture):
    Path("logs").mkdir()
    for number in range(1, 7):
        logs = signals.all_four(4000, seed=number)
        logs.drop(columns=["liked"] * (number < 3)).to_parquet(f"logs/{day(number)}.parquet")
    earlier = {name: signals.TASKS["tasks"][name] for name in ("buy", "watch")}
    write_config(
        name=f"joined_{architecture}",
        data=signals.ALL_FOUR | {"train": "logs/{date}.parquet", "tasks": earlier},
        models={"m": {"architecture": architecture, "top_mlp": [32, 16], "epochs": 4}},
        daily={"incremental": True, "train_days": 2},
        promotion={"auc_tolerance": 0.1, "loss_tolerance": 0.1, "calibration": [0.5, 2]},
    )

    def run(number, *settings):
        date, sets = f"--date={day(number + 2)}", (f"--set={own}" for own in settings)
        log = cli("run", "config.yaml", date, f"--out={number}", *sets)
        assert read(f"{number}/promote/promotion.json")["outcome"] == "promoted"
        return log, read(f"{number}/evaluate/m/metrics.json")["valid"]

    _, before = run(2)
    for number in (3, 4):
        log, after = run(number, "data.tasks.like=liked")
        assert f"warm start from version {number - 2}" in log
        assert after["auc"] > before["auc"] - 0.02
        assert after["tasks"]["buy"]["auc"] > before["tasks"]["buy"]["auc"] - 0.03
    assert after["tasks"]["like"]["auc"] > 0.65
    log = cli("plan", "config.yaml", f"--date={day(7)}", "--out=5", "--set=daily.delay_days=1")
    assert "task like of version 3 has been changed or removed" in log
