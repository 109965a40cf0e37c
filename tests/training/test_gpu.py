"""Whole runs on a GPU. The export's scores come from ONNX Runtime on the CPU."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from support import read
from training_support import MODEL, NEEDS_GPU, TAGGED, TAGGED_ETL, prepare

pytestmark = NEEDS_GPU
MODELS = {
    "default": {},
    "dlrm": MODEL,
    "offloaded": MODEL | {"offload": "host"},
    "on_disk": MODEL | {"offload": "disk"},
    "logistic": {"architecture": "logistic"},
    "dcnv2": MODEL | {"architecture": "dcnv2"},
    "deepfm": MODEL | {"architecture": "deepfm"},
    "finalmlp": MODEL | {"architecture": "finalmlp"},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_run_on_a_gpu_learns_as_on_a_cpu_and_serves_what_it_measured(name):
    prepare(rows=5000, unused={})
    logs, aucs = pd.read_csv("train.csv", dtype=str, keep_default_na=False), {}
    logs[:4000].to_csv("early.csv", index=False)
    logs[4000:].to_csv("late.csv", index=False)
    data = TAGGED | {"train": "early.csv", "valid": "late.csv"}
    for device in ("cpu", "cuda"):
        models = {"m": MODELS[name] | {"device": device}}
        ctrflow.run(
            {"name": f"{name}_{device}", "data": data, "etl": TAGGED_ETL, "models": models}, device
        )
        aucs[device] = read(f"{device}/evaluate/m/metrics.json")["valid"]["auc"]
    late = logs[4000:]
    scores = ctrflow.load_model("cuda").predict(late)
    served = roc_auc_score(np.int8(late["y"]), scores, sample_weight=np.float32(late["w"]))
    assert served == pytest.approx(aucs["cuda"], abs=1e-4)
    assert aucs["cuda"] == pytest.approx(aucs["cpu"], abs=0.01)
