"""The commands of docs/tutorial.md, as they are written there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ctrflow
from support import ROOT, read
from training_support import ISOLATED


def test_the_tutorial_runs(real_data, side_environment, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    setup, *blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    # What the first block brings is here already, and CI reaches no publisher.
    assert setup == "make setup triton\nsource .venv/bin/activate\nctrflow fetch ml-latest-small\n"
    Path("data").symlink_to(real_data)
    Path(".cache/ctrflow").mkdir(parents=True)
    Path(".cache/ctrflow/triton").symlink_to(side_environment("triton").parent)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    own = {"HOME": str(tmp_path), "CTRFLOW_HOME": str(tmp_path / "home"), "PATH": path}
    script = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n" + "".join(blocks)
    command = [*ISOLATED, "bash", "-ec", script]
    output = subprocess.check_output(command, env=os.environ | own, text=True)

    promised = float(re.search(r"validation AUC, about ([\d.]+\d)", page)[1])
    assert abs(read("runs/first/evaluate/default/metrics.json")["valid"]["auc"] - promised) < 0.01
    assert read("runs/second/promote/promotion.json")["outcome"] == "promoted"
    liked, disliked = pd.read_csv("scores.csv")["score"]
    assert liked > 0.8 > 0.5 > disliked
    answer, _ = json.JSONDecoder().raw_decode(output, output.index('{"model_name"'))
    rows = pd.read_parquet("runs/second/etl/raw/valid")[["userId", "movieId", "timestamp"]][:8]
    predicted = ctrflow.load_model("runs/second").predict(rows)
    np.testing.assert_allclose(answer["outputs"][0]["data"], predicted, atol=1e-5)
