"""The public data sets, as they are published."""

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import ctrflow


def test_movielens_reaches_its_auc_and_mlflow_agrees_with_scikit_learn(
    cli, real_data, mlflow_client
):
    ratings = real_data / "ml-latest-small/ratings.csv"
    result = ctrflow.run("movielens", "out", {"data.train": ratings})
    cli("predict", "out", ratings, "-o", "scores.csv")
    rows = pd.read_csv(ratings).join(pd.read_csv("scores.csv"))
    held_out = rows.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    liked, logged = held_out["rating"] > 3, mlflow_client.get_run(result.mlflow_run_id).data.metrics
    assert logged["valid_auc"] >= 0.78
    for name, theirs in {
        "auc": roc_auc_score,
        "log_loss": log_loss,
        "average_precision": average_precision_score,
    }.items():
        assert logged[f"valid_{name}"] == pytest.approx(theirs(liked, held_out["score"]), abs=1e-6)


def test_criteo_terabyte_runs_and_scores_a_file_without_labels(cli, real_data):
    day = real_data / "criteo-terabyte/day_0.gz"
    assert "AUC is mostly chance" in cli(
        "run", "criteo-terabyte", "--set", f"data.train={day}", "--out", "out"
    )
    rows = pd.read_csv(day, sep="\t", header=None, dtype=str)
    rows.drop(columns=0).to_csv("test.txt", sep="\t", header=False, index=False)
    cli("predict", "out", day, "-o", "labelled.parquet")
    cli("predict", "out", "test.txt", "-o", "unlabelled.parquet")
    scores = pd.read_parquet("labelled.parquet")
    assert scores.equals(pd.read_parquet("unlabelled.parquet"))
    assert len(scores) == 1000
    assert scores["score"].between(0, 1).all()


def test_adult_runs_with_its_own_test_file(real_data):
    files = {
        "data.train": real_data / "adult/adult.data",
        "data.test": real_data / "adult/adult.test",
    }
    test = ctrflow.run("adult", "out", files).metrics["test"]
    assert (test["rows"], test["clicks"]) == (16281, 3846)
    assert test["auc"] > 0.90
