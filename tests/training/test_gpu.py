"""Whole runs on a GPU. The export's scores come from ONNX Runtime on the CPU.

With `CTRFLOW_TEST_DEVICE=cpu`, a CPU takes the GPU's way through training.
"""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from device_support import train_as_on_a_gpu
from support import read, stage, write_config
from training_support import MODEL, NEEDS_GPU, TAGGED, TAGGED_ETL, prepare

IS_ON_CPU = os.environ.get("CTRFLOW_TEST_DEVICE") == "cpu"
pytestmark = pytest.mark.gpu if IS_ON_CPU else NEEDS_GPU
MODELS = {
    "default": {},
    "dlrm": MODEL,
    "offloaded": MODEL | {"offload": "host"},
    "on_disk": MODEL | {"offload": "disk"},
    "logistic": {"architecture": "logistic"},
    "dcnv2": MODEL | {"architecture": "dcnv2"},
    "deepfm": MODEL | {"architecture": "deepfm"},
    "finalmlp": MODEL | {"architecture": "finalmlp"},
    "default_in_a_graph": {"cuda_graphs": True},
    "dlrm_in_a_graph": MODEL | {"cuda_graphs": True, "precision": "bf16"},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_run_on_a_gpu_learns_as_on_a_cpu_and_serves_what_it_measured(name, monkeypatch):
    prepare(rows=5000, unused={})
    logs = pd.read_csv("train.csv", dtype=str, keep_default_na=False)
    logs[:4000].to_csv("early.csv", index=False)
    logs[4000:].to_csv("late.csv", index=False)
    data = TAGGED | {"train": "early.csv", "valid": "late.csv"}
    config = {"name": f"{name}_on_a_gpu", "data": data, "etl": TAGGED_ETL}
    if "cuda_graphs" in MODELS[name]:
        config |= {"data": data | {"multi_valued": {}}, "etl": {"min_count": 1}}
    on_cpu = {"m": MODELS[name] | {"device": "cpu", "cuda_graphs": False}}
    for own in ("etl", "train", "evaluate"):
        stage(own, write_config(**config, models=on_cpu), "--out", "cpu")
    if IS_ON_CPU:
        train_as_on_a_gpu(monkeypatch)
    on_gpu = {"m": MODELS[name] | {"device": "auto" if IS_ON_CPU else "cuda"}}
    ctrflow.run(config | {"models": on_gpu}, "cuda")
    aucs = {own: read(f"{own}/evaluate/m/metrics.json")["valid"]["auc"] for own in ("cpu", "cuda")}
    late = logs[4000:]
    scores = ctrflow.load_model("cuda").predict(late)
    served = roc_auc_score(np.int8(late["y"]), scores, sample_weight=np.float32(late["w"]))
    assert served == pytest.approx(aucs["cuda"], abs=1e-4)
    assert aucs["cuda"] == pytest.approx(aucs["cpu"], abs=0.01)
