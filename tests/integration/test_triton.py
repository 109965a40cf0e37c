"""served = offline, on a real Triton server."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from support import write_every_feature


@pytest.fixture
def serve(start, free_port, side_environment):
    programs = side_environment("triton")

    def launch(repository):
        ports = {"http": free_port(), "grpc": free_port()}
        options = [f"--{p}-address=127.0.0.1" for p in ports] + ["--allow-metrics=false"]
        options += [f"--{protocol}-port={port}" for protocol, port in ports.items()]
        start(
            programs / "tritonserver",
            "--model-repository",
            repository,
            *options,
            port=ports["http"],
        )

        def ask(protocol, model, frames):
            Path("requests.json").write_text(
                json.dumps([frame.to_dict("list") for frame in frames])
            )
            client = [programs / "python", Path(__file__).with_name("triton_client.py"), protocol]
            arguments = [f"127.0.0.1:{ports[protocol]}", model, "requests.json"]
            return json.loads(subprocess.check_output(client + arguments))

        return ask

    return launch


def in_parts(frame, rows):
    return [frame[start : start + rows] for start in range(0, len(frame), rows)]


def test_movielens_is_served_with_the_auc_that_was_measured(serve, real_data):
    settings = {"data.train": real_data / "ml-latest-small/ratings.csv", "export.backend": "python"}
    result = ctrflow.run("movielens", "out", settings)
    raw = pd.read_parquet("out/etl/raw/valid")
    ask = serve(Path("out/export/model_repository").absolute())
    scores = np.concatenate(ask("http", "movielens", in_parts(raw[["userId", "movieId"]], 4096)))
    evaluated = pd.read_parquet("out/evaluate/default/valid_scores.parquet")["score"]
    np.testing.assert_allclose(scores, evaluated, atol=1e-5)
    auc = roc_auc_score(raw["rating"] > 3, scores)
    assert auc == pytest.approx(result.metrics["valid"]["auc"], abs=1e-6)


def test_every_feature_over_http_and_grpc_and_a_bad_request_fails_alone(serve, tmp_path, cli):
    ctrflow.run(write_every_feature(tmp_path, export={"backend": "python"}), "out")
    cli("predict", "out", "fresh.csv", "-o", "scores.csv")
    fresh = pd.read_csv("fresh.csv", dtype=str, keep_default_na=False)
    fresh[["price", "score"]] = fresh[["price", "score"]].apply(pd.to_numeric).astype(float)
    ask = serve(tmp_path / "out/export/model_repository")
    for protocol in ("http", "grpc"):
        requests = in_parts(fresh, 7)
        requests.insert(9, fresh[:3].assign(when="yesterday"))
        answers = ask(protocol, "every", requests)
        assert "column when holds" in answers.pop(9)
        np.testing.assert_allclose(
            np.concatenate(answers), pd.read_csv("scores.csv")["score"], atol=1e-5
        )


def test_the_default_form_follows_tritons_schema_and_the_onnx_signature(tmp_path, side_environment):
    ctrflow.run(write_every_feature(tmp_path), "out")
    check = """
import onnxruntime
from google.protobuf import text_format
from pathlib import Path
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

root = Path("out/export/model_repository")
texts = {folder.name: (folder / "config.pbtxt").read_text() for folder in root.iterdir()}
configs = {name: text_format.Parse(text, ModelConfig()) for name, text in texts.items()}
model, steps = configs["every_model"], configs["every"].ensemble_scheduling.step
session = onnxruntime.InferenceSession(root / "every_model/1/model.onnx")
types = {"tensor(float)": "TYPE_FP32", "tensor(int64)": "TYPE_INT64"}
for ours, theirs in ((model.input, session.get_inputs()), (model.output, session.get_outputs())):
    assert [(t.name, DataType.Name(t.data_type), [-1, *t.dims]) for t in ours] == [
        (t.name, types[t.type], [n if isinstance(n, int) else -1 for n in t.shape]) for t in theirs
    ]
print(len(configs), model.backend, *(s.model_version for s in steps))
"""
    output = subprocess.check_output(
        [side_environment("triton") / "python", "-c", check], text=True
    )
    assert output == "3 onnxruntime 1 1\n"
