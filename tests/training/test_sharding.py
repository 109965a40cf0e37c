"""sharded = single, and offloaded = resident. Ranks are real processes."""

import importlib.util
import os
import signal
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from ctrflow.schema.features import ROW_ID
from support import SHOP, has_ended, read, shop_logs, wait_until, write_config
from training_support import (
    MODEL,
    NEEDS_GPU,
    ODD_WIDTHS,
    assert_same_model,
    prepare,
    running,
    start_workers_with,
    train,
)

TOLERANCE = 1e-5
MIXED = {"user": "column_wise", "items": "row_wise", "day": "replicated", "tags": "table_wise"}
ROTATED = {"user": "row_wise", "items": "column_wise", "day": "table_wise", "tags": "replicated"}
UNSLICED = {"user": "replicated", "items": "table_wise", "day": "row_wise", "tags": "row_wise"}
FOREVER = {"workers": 2, "steps": 10**6, "eval_every_steps": 10**6, "report_every_seconds": 0.5}
COUNT_DECODED_ROWS = """
import os, threading
import pyarrow.parquet as pq

def counted(file, *arguments, read=pq.ParquetFile.read_row_group, **options):
    table = read(file, *arguments, **options)
    split = "valid" if "{row_id}" in table.schema.names else "train"
    is_sample = threading.current_thread() is threading.main_thread()
    with open("decoded.csv", "a") as log:
        print(os.getpid(), "sample" if is_sample else split, len(table), sep=",", file=log)
    return table

pq.ParquetFile.read_row_group = counted
"""


@pytest.mark.parametrize(
    ("placements", "model"),
    [
        (MIXED, {"optimizer": "adagrad", "warmup_steps": 5, "decay_steps": 20}),
        (ROTATED, {"optimizer": "sgd", **ODD_WIDTHS}),
        (
            UNSLICED,
            {"optimizer": "adam", "learning_rate": 0.005, "table_optimizer": "rowwise_adagrad"},
        ),
        pytest.param(MIXED, {"device": "cuda"}, marks=NEEDS_GPU),
    ],
)
def test_two_ranks_give_one_ranks_model(cli, placements, model):
    if model.get("device") == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    prepare(one=model, two=model | {"workers": 2, "sharding": {"tables": placements}})
    for stage in ("train", "evaluate"):
        cli(stage, "config.yaml", "--out", "out")
    plan = read("out/train/two/placement.json")["tables"]
    assert {table: plan[table]["placement"] for table in plan} == placements
    assert_same_model("two", "one", TOLERANCE)
    in_training = read("out/train/two/summary.json")["valid"]
    for name in ("one", "two"):
        evaluated = read(f"out/evaluate/{name}/metrics.json")["valid"]
        del evaluated["baseline"]  # which training does not fit
        assert in_training == pytest.approx(evaluated, abs=TOLERANCE)


def test_files_of_nine_and_two_rows_with_a_last_batch_of_one_row(cli):
    logs = shop_logs(11)
    logs[:9].to_csv("a.csv", index=False)
    logs[9:].to_csv("b.csv", index=False)
    model = MODEL | {"batch_size": 5, "epochs": 2}
    data = SHOP | {"train": ["a.csv", "b.csv"], "valid": "a.csv"}
    models = {"one": model, "two": model | {"workers": 2}}
    config = write_config(data=data, etl={"min_count": 1}, models=models)
    for stage in ("etl", "train"):
        cli(stage, config, "--out", "out")
    assert read("out/train/two/summary.json")["rows"] == 22
    assert_same_model("two", "one", TOLERANCE)


def test_each_of_two_ranks_decodes_half_of_the_rows_and_hides_the_same_ids(cli, monkeypatch):
    """There is one table, so a rank holds none."""
    rows, held_out, epochs = 260_001, 130_001, 8
    logs = shop_logs(rows + held_out)
    logs.loc[rows::3, "item"] += 100
    logs[:rows].to_csv("train.csv", index=False)
    logs[rows:].to_csv("valid.csv", index=False)
    model = MODEL | {"batch_size": 20_001, "steps": 13 * epochs, "eval_every_steps": 1000}
    model |= {"optimizer": "sgd", "id_dropout": True}
    data = SHOP | {"valid": "valid.csv", "categorical": ["item"]}
    config = write_config(data=data, models={"one": model, "two": model | {"workers": 2}})
    cli("etl", config, "--out", "out")
    start_workers_with(COUNT_DECODED_ROWS.format(row_id=ROW_ID), monkeypatch)
    cli("train", config, "--out", "out")
    assert_same_model("two", "one", TOLERANCE)
    one, two = (read(f"out/train/{name}/summary.json") for name in ("one", "two"))
    assert two["valid"] == pytest.approx(one["valid"], abs=TOLERANCE)
    assert two["rows"] == epochs * rows
    decoded = pd.read_csv("decoded.csv", names=["rank", "use", "rows"])
    decoded = decoded.pivot_table("rows", "rank", "use", "sum")
    assert sorted(decoded["valid"]) == [held_out - (1 << 16), 1 << 16]
    assert decoded["train"].between(0.49 * epochs * rows, 0.51 * (epochs + 2) * rows).all()


def test_five_adagrad_steps_on_two_ranks_then_five_on_one_equal_ten(cli):
    model = {"steps": 10, "warmup_steps": 3, "decay_start": 4, "decay_steps": 9}
    model["embedding_dims"] = {"user": 5}  # its second slice has one column
    prepare(unbroken=model, moved=model | {"checkpoint_every_steps": 5})
    cli(*train("unbroken"))
    cli(*train("moved", "steps=5", "workers=2", f"sharding.tables={MIXED}"))
    assert "resuming at step 5" in cli(*train("moved"))
    assert_same_model("moved", "unbroken", TOLERANCE)


@pytest.mark.parametrize("offload", ["host", "disk"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad", "adam"])
def test_offloaded_tables_give_the_resident_model(cli, offload, optimizer):
    model = ODD_WIDTHS | {"optimizer": optimizer, "learning_rate": 0.01}
    prepare(resident=model, offloaded=model | {"offload": offload})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("offloaded", "resident", TOLERANCE)


def test_a_stall_is_reported_and_a_killed_rank_ends_the_job():
    prepare(m=FOREVER)
    with running(*train("m"), until="report 1:") as process:
        ranks = psutil.Process(process.pid).children()
        assert len(ranks) == 2
        for connection in (c for rank in ranks for c in rank.net_connections()):
            assert connection.laddr.ip == "127.0.0.1"
        ranks[1].suspend()
        wait_until(lambda: ": 0 steps in " in Path("log.txt").read_text(), 10)
        ranks[1].kill()
        assert process.wait(20) == 1
        assert all(map(has_ended, ranks))
    assert "Worker 1 of model m ended by SIGKILL" in Path("log.txt").read_text()
    assert "Traceback" not in Path("log.txt").read_text()


def test_ranks_save_on_sigterm_and_never_outlive_the_command():
    prepare(m=FOREVER)
    with running(*train("m"), until="report 1:") as process:
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    with running(*train("m"), until="resuming at step") as process:
        ranks = psutil.Process(process.pid).children()
        os.kill(process.pid, signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, ranks)), 10)
    assert len(ranks) == 2


def test_without_torchrec_the_command_that_installs_it_is_given(cli, monkeypatch):
    prepare(m={"workers": 2})
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "torchrec" else find(n))
    assert "pip install --no-deps 'torchrec==" in cli(*train("m"), status=2)
