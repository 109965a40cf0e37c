"""served = offline, for tasks, sequences, vectors and position. Triton is in `integration`."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import ctrflow
import signals
from support import day, read, write_config

TASKS = ("like", "buy", "watch")


def run(name, model, data=signals.ALL_FOUR, **sections):
    signals.all_four(3000).to_parquet("train.parquet")
    (valid := signals.all_four(1500, seed=1)).to_parquet("valid.parquet")
    data, models = data | {"valid": "valid.parquet"}, {"m": {"epochs": 2} | model}
    ctrflow.run(write_config(name=name, data=data, models=models, **sections), "out")
    return valid[signals.INPUTS], pd.read_parquet("out/evaluate/m/valid_scores.parquet")


@pytest.mark.parametrize("architecture", ["ple", "din", "bst"])
def test_each_task_is_served_as_it_was_evaluated(architecture):
    rows, due = run(f"with_{architecture}", {"architecture": architecture})
    model = ctrflow.load_model("out")
    np.testing.assert_allclose(model.predict(rows), due["score"], atol=1e-5)
    for task in TASKS:
        np.testing.assert_allclose(model.predict(rows, task), due[f"score_{task}"], 1e-4, 1e-5)
    np.testing.assert_allclose(model.predict(rows[7:8]), due["score"][7:8], atol=1e-5)


def test_the_default_model_in_files_mlflow_and_the_report(cli, mlflow_client):
    rows, due = run("all_four", {}, export={"blend": {"label": 1, "buy": 5}})
    due = due.filter(like="score").assign(score_blend=due["score"] + 5 * due["score_buy"])
    rows.to_csv("rows.csv", index=False)  # which prints the vectors as NumPy does
    cli("predict", "out", "rows.csv", "-o", "scores.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("scores.parquet"), due, rtol=1e-4, atol=1e-5)
    version = mlflow_client.get_model_version("all_four", 1)
    loaded = mlflow.pyfunc.load_model(version.source)
    pd.testing.assert_frame_equal(loaded.predict(rows), due, rtol=1e-4, atol=1e-5)

    model = ctrflow.load_model("out")
    np.testing.assert_array_equal(model.predict(rows.assign(slot=3)), model.predict(rows))
    with pytest.raises(ctrflow.UserError, match=r"no task liek\. Did you mean like"):
        model.predict(rows, task="liek")
    with pytest.raises(ctrflow.UserError, match=r"query holds 2 number\(s\), and not 6"):
        model.predict(rows[:1].assign(query=[[1.0, 2.0]]))

    tasks = read("out/evaluate/m/metrics.json")["valid"]["tasks"]
    logged = mlflow_client.get_run(version.run_id).data.metrics
    assert logged["valid_tasks_like_auc"] == tasks["like"]["auc"]
    assert logged["valid_tasks_watch_rmse"] == tasks["watch"]["rmse"]
    report = Path("out/evaluate/m/report.html").read_text()
    assert all(f"Task <bdi>{task}</bdi>" in report for task in TASKS)
    assert "served, without position" in report


def test_a_dated_side_table_gives_each_row_the_vector_of_its_day():
    Path("items").mkdir()
    for number in (1, 2, 3):
        vectors = [[item, number * (item == 0)] for item in range(4)]
        pd.DataFrame({"item": range(4), "v": vectors}).to_parquet(f"items/{day(number)}.parquet")
    rows = [(item % 2, item, day(number)) for number in (1, 2, 3) for item in range(4)]
    pd.DataFrame(rows * 30, columns=["y", "item", "t"]).to_csv("train.csv")
    data = {"train": "train.csv", "valid": "train.csv", "label": "y", "vectors": ["v"]}
    data["time"] = {"column": "t", "features": []}
    data["joins"] = [{"path": "items/{date}.parquet", "key": "item", "take": ["v"]}]
    ctrflow.run(write_config(name="dated_vectors", data=data), "out")
    assert len(np.load("out/etl/vectors/0.npy")) == 3 + 3 + 1, "and the missing one"
    scores = pd.read_parquet("out/evaluate/default/valid_scores.parquet")["score"][:12].to_numpy()
    assert (len(set(scores[::4])), len(set(scores[1::4]))) == (3, 1)
    served = ctrflow.load_model("out").predict({"item": [0, 1, 2, 3]})
    np.testing.assert_allclose(served, scores[8:], atol=1e-5)
