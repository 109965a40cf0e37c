"""Tuning: by the key `search`, and by the command."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import ctrflow
from support import DAILY, SHOP, day, read, shop_logs, stage, wait_until, write_config, write_days

QUICK = {"architecture": "logistic", "batch_size": 256, "epochs": 2}
DATA = SHOP | {"valid": "valid.csv"}


@pytest.fixture(autouse=True)
def logs(in_own_folder):
    shop_logs(2000).to_csv("train.csv", index=False)
    shop_logs(1000, seed=1).to_csv("valid.csv", index=False)


def trials(out="out", step="search"):
    return read(f"{out}/{step}/m/search.json")["trials"]


def count_in(journal):
    return len(read(journal)["trials"]) if journal.exists() else 0


def results(out):
    return [(own["settings"], own["state"], own["score"]) for own in trials(out)]


def train(config, out, *more):
    for command in ("etl", "train"):
        stage(command, config, "--out", out, *more)
    return read(f"{out}/train/m/manifest.json")["digests"]["model"]


def test_the_winner_is_exported_and_its_config_gives_the_same_model(mlflow_client):
    search = {"trials": 8, "learning_rate": {"low": 0.0001, "high": 1}}
    model = QUICK | {"learning_rate": 0.001, "search": search}
    result = ctrflow.run(write_config(name="tuned", data=DATA, models={"m": model}), "out")
    found, valid = trials(), pd.read_csv("valid.csv")
    served = roc_auc_score(valid["y"], ctrflow.load_model("out").predict(valid))
    assert served == pytest.approx(max(own["score"][0] for own in found if own["score"]), abs=1e-4)
    assert found[0]["settings"] == {}
    assert served > found[0]["score"][0] + 0.01
    assert not any({"batch_size", "epochs"} & own["settings"].keys() for own in found)
    assert not [p for p in Path("out").rglob("*.safetensors") if "search" in p.parts]

    experiment = mlflow_client.get_run(result.mlflow_run_id).info.experiment_id
    children = mlflow_client.search_runs(
        [experiment], f"tags.mlflow.parentRunId = '{result.mlflow_run_id}' and params.trial != ''"
    )
    logged = {int(run.data.params["trial"]): run.data.metrics["valid_auc"] for run in children}
    assert logged == {own["number"]: own["valid"]["auc"] for own in found}

    winner = yaml.safe_load(Path("out/search/m/winner.yaml").read_text())
    plain = train(write_config("plain.yaml", "tuned", data=DATA, **winner), "plain")
    assert plain == read("out/train/m/manifest.json")["digests"]["model"]


def test_a_killed_search_resumes_as_if_it_had_not_been(cli):
    config = write_config(name="resumed", data=DATA, models={"m": QUICK})
    command = [sys.executable, "-m", "ctrflow", "search", config, "--out", "out", "--trials", "500"]
    journal = Path("out/.ctrflow/scratch/search/m/search.json")
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or count_in(journal) > 2)
        finally:
            process.kill()
    count = max(count_in(journal) + 1, 10)
    assert "resuming after" in cli("search", config, "--out", "out", "--trials", count)
    # Neither the test rows nor the way there make a difference.
    shop_logs(300, seed=2).to_csv("test.csv", index=False)
    cli("search", config, "--out", "whole", "--trials", count, "--set", "data.test=test.csv")
    assert results("out") == results("whole")
    assert "pruned" in {own["state"] for own in trials()}
    assert not Path("out/train").exists()

    stored = Path("out/search/m/search.json")
    stored.write_text(stored.read_text().replace('"version": 1', '"version": 2', 1))
    assert "Upgrade ctrflow" in cli("search", config, "--out", "out", status=2)


def test_failed_trials_do_not_end_it_and_the_architecture_stays(capsys):
    search = {"learning_rate": [1e30, 0.05], "embedding_dim": [1, 4], "trials": 9}
    fixed = {"optimizer": "sgd", "batch_size": 256, "epochs": 1, "table_learning_rate": 0.1}
    model = fixed | {"target_statistics": False, "eval_batches": 1, "search": search}
    model |= {"architecture": "autofm", "top_mlp": [8], "dropout": 0.0}
    stage("search", write_config(name="failing", data=DATA, models={"m": model}), "--out", "out")
    printed = capsys.readouterr()
    assert sorted(own["state"] for own in trials()) == ["complete"] * 2 + ["failed"] * 3
    assert "nothing more to try" in printed.err
    assert "embedding_dim must be a number of 2 or more" in printed.err
    assert trials()[0]["valid"]["rows"] == 1000
    assert yaml.safe_load(printed.out)["models"]["m"].items() >= fixed.items()


def test_a_pasted_winner_is_told_how_to_be_tuned_again(cli):
    config = write_config(name="pasted", data=DATA, models={"m": QUICK})
    assert "give it a range" not in cli("search", config, "--out", "out", "--trials", 2)
    fixed = QUICK | trials()[1]["settings"]
    config = write_config(name="pasted", data=DATA, models={"m": fixed})
    assert "give it a range under models.m.search" in cli("search", config, "--out", "out")


def test_a_warm_start_keeps_the_tuned_shape(cli):
    write_days(range(1, 5), rows=800)
    search = {"trials": 2, "embedding_dim": [4]}
    # As configured it hardly learns, so the other shape wins.
    model = {"architecture": "dlrm", "top_mlp": [8], "batch_size": 64, "learning_rate": 1e-7}
    model |= {"table_learning_rate": 0.1, "search": search | {"learning_rate": [0.05]}}
    sections = {
        "data": DAILY,
        "daily": {"incremental": True},
        "promotion": {"calibration": [0.1, 10]},
    }
    config = write_config(name="tuned_daily", models={"m": model}, **sections)
    assert ctrflow.run(config, "first", {"daily.date": day(3)}).outcome == "promoted"
    train(config, "second", "--date", day(4))
    spec = read("second/train/m/model/model.json")["spec"]
    assert spec["lineage"]["parent"]
    assert set(spec["architecture"]["widths"].values()) == {4}
    assert read("second/train/m/search.json")["settings"]["learning_rate"] == 0.05
    assert trials("second", "train") == []
    refusal = cli("search", config, "--out", "second", "--date", day(4), status=2)
    assert "daily.rebuild=true" in refusal


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"trails": 3}, "search.trails is not a model's setting. Did you mean trials"),
        ({"cross_layers": [1, 2]}, "not a setting of the architecture autofm"),
        ({"workers": [1, 2]}, "search.workers cannot be tuned"),
        ({"dropout": {"low": 0, "high": 1}}, 'search.dropout holds "1"'),
        ({"dropout": {"low": 0, "high": 0.5, "log": True}}, "needs more than 0"),
        ({"epochs": {"low": 3, "high": 1}}, "Put low below"),
        ({"epochs": 3}, "Give a list of choices"),
    ],
)
def test_a_mistaken_range_is_refused(search, message):
    with pytest.raises(ctrflow.UserError, match=message):
        ctrflow.load_config({"name": "x", "data": DATA, "models": {"m": {"search": search}}})
