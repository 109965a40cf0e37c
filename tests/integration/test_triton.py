"""served = offline, on a real Triton server."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
import signals
from ctrflow.config.model import ARCHITECTURE_KEYS
from support import SHOP, SMALL, shop_logs, write_config, write_every_feature


def in_parts(frame, rows):
    return [frame[start : start + rows] for start in range(0, len(frame), rows)]


def test_movielens_is_served_with_the_auc_that_was_measured(triton, real_data):
    settings = {"data.train": real_data / "ml-latest-small/ratings.csv", "export.backend": "python"}
    result = ctrflow.run("movielens", "out", settings)
    assert Path("out/train/default/model/statistics.safetensors").exists()
    raw = pd.read_parquet("out/etl/raw/valid")
    ask = triton(Path("out/export/model_repository").absolute()).ask
    scores = np.concatenate(ask("http", "movielens", in_parts(raw[["userId", "movieId"]], 4096)))
    evaluated = pd.read_parquet("out/evaluate/default/valid_scores.parquet")["score"]
    np.testing.assert_allclose(scores, evaluated, atol=1e-5)
    auc = roc_auc_score(raw["rating"] > 3, scores)
    assert auc == pytest.approx(result.metrics["valid"]["auc"], abs=1e-6)


@pytest.mark.parametrize("model", [{}, {"models.main": {"architecture": "autoint", "workers": 2}}])
def test_every_feature_over_http_and_grpc_and_a_bad_request_fails_alone(
    model, triton, tmp_path, cli
):
    ctrflow.run(write_every_feature(tmp_path, export={"backend": "python"}), "out", model)
    cli("predict", "out", "fresh.csv", "-o", "scores.csv")
    fresh = pd.read_csv("fresh.csv", dtype=str, keep_default_na=False)
    fresh[["price", "score"]] = fresh[["price", "score"]].apply(pd.to_numeric).astype(float)
    ask = triton(tmp_path / "out/export/model_repository").ask
    for protocol in ("http", "grpc"):
        requests = in_parts(fresh, 7)
        requests.insert(9, fresh[:3].assign(when="yesterday"))
        answers = ask(protocol, "every", requests)
        assert "column when holds" in answers.pop(9)
        np.testing.assert_allclose(
            np.concatenate(answers), pd.read_csv("scores.csv")["score"], atol=1e-5
        )


def test_tasks_sequences_and_vectors_without_the_position(triton):
    signals.all_four(3000).to_parquet("train.parquet")
    (valid := signals.all_four(300, seed=1)).to_parquet("valid.parquet")
    data, export = signals.ALL_FOUR | {"valid": "valid.parquet"}, {"backend": "python"}
    ctrflow.run(write_config(name="four", data=data, export=export | {"blend": {"buy": 2}}), "out")
    due = pd.read_parquet("out/evaluate/default/valid_scores.parquet").filter(like="score")
    ask, rows = (
        triton(Path("out/export/model_repository").absolute()).ask,
        signals.as_request(valid),
    )
    for protocol in ("http", "grpc"):
        bad = rows[:1].assign(query=[[1, np.nan, 3, 4, 5, 6]])
        error, *answers = ask(protocol, "four", [bad, *in_parts(rows, 23)])
        assert "column query holds a NaN" in error
        served = pd.concat(map(pd.DataFrame, answers))
        np.testing.assert_allclose(served[due.columns], due, 1e-4, 1e-5)
        np.testing.assert_allclose(served["score_blend"], 2 * due["score_buy"], atol=1e-5)


def test_the_printed_query_works(triton, cli):
    shop_logs(2000).to_csv("train.csv", index=False)
    # Under the usual name, another test's champion could reject it, and no query would be printed.
    config = write_config(name="own", data=SHOP, models={"m": SMALL}, export={"backend": "python"})
    query = shlex.split(re.search("Query +(.*)", cli("run", config, "--out", "out"))[1])
    query[1] = query[1].replace("http://localhost:8000", triton("out/export/model_repository").url)
    (scores,) = json.loads(subprocess.check_output(query))["outputs"]
    evaluated = pd.read_parquet("out/evaluate/m/valid_scores.parquet")["score"]
    np.testing.assert_allclose(scores["data"], evaluated[:8], atol=1e-5)


def test_every_architecture_follows_tritons_schema_and_its_onnx_signature(
    tmp_path, side_environment
):
    config = write_every_feature(tmp_path)
    models = {name: {"architecture": name} for name in ARCHITECTURE_KEYS}
    models["tensorflow"] = {"backend": "tensorflow"}
    for name, model in models.items():
        settings = {"models.main": model | {"steps": 5}, "data.sequences.recent.of": "item"}
        ctrflow.run(config, "out", settings | {"promotion.to": "none"})
        shutil.copytree("out/export/model_repository", f"exports/{name}")
    check = [side_environment("triton") / "python", Path(__file__).with_name("triton_schema.py")]
    output = subprocess.check_output([*check, *Path("exports").iterdir()], text=True)
    assert output == "3 onnxruntime 1 1\n" * len(models)
