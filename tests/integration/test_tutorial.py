"""The commands of docs/getting-started, as they are written there."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ctrflow
from support import ROOT, read
from training_support import ISOLATED


def follow(name, last_of_setup):
    """The page's output and its promised AUC. CI has what the first block installs and fetches."""
    page = (ROOT / "docs/getting-started" / name).read_text()
    setup, *blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert setup.endswith(f"{last_of_setup}\n")
    path, home = f"{Path(sys.executable).parent}:{os.environ['PATH']}", Path.cwd()
    own = {"HOME": str(home), "CTRFLOW_HOME": str(home / "home"), "PATH": path}
    script = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n" + "".join(blocks)
    command = [*ISOLATED, "bash", "-ec", script]
    output = subprocess.check_output(command, env=os.environ | own, text=True)
    return output, float(re.search(r"AUC\s(?:is|of)\sabout\s([\d.]+\d)", page)[1])


def test_the_first_model(real_data):
    Path("data").symlink_to(real_data)
    _, promised = follow("first-model.md", "ctrflow fetch ml-latest-small")
    assert abs(read("run/evaluate/default/metrics.json")["valid"]["auc"] - promised) < 0.01
    assert pd.read_csv("scores.csv").shape == (100_836, 2)


def test_the_tutorial(real_data, side_environment):
    ours, published = real_data / "kuairand", Path("KuaiRand-Pure/data")
    published.mkdir(parents=True)
    logs = pd.read_parquet(ours / "logs")
    logs.to_csv(published / "log_standard_4_22_to_5_08_pure.csv", index=False)
    shutil.copy(ours / "users.csv", published / "user_features_pure.csv")
    shutil.copy(ours / "videos.csv", published / "video_features_basic_pure.csv")
    Path(".cache/ctrflow").mkdir(parents=True)
    Path(".cache/ctrflow/triton").symlink_to(side_environment("triton").parent)
    output, promised = follow("tutorial.md", "KuaiRand-Pure.tar.gz | tar xz")

    first, second = "runs/kuairand/2022-05-06", "runs/kuairand/2022-05-07"
    assert read(f"{first}/promote/promotion.json")["outcome"] == "promoted"
    assert read(f"{second}/promote/promotion.json")["comparison"]["champion"]["auc"] > 0.7
    metrics = read(f"{first}/evaluate/default/metrics.json")["test"]
    assert abs(metrics["auc"] - promised) < 0.01
    assert metrics["tasks"]["like"]["auc"] > 0.75
    for run in (first, second):  # watch time and the rare tasks are the first to diverge
        tasks = read(f"{run}/evaluate/default/metrics.json")["valid"]["tasks"]
        assert 0.85 < tasks["play_time_ms"]["calibration"] < 1.15
        assert all(1 / 3 < own["calibration"] < 3 for own in tasks.values())
    importance = read(f"{second}/evaluate/default/importance.json")
    assert "past.user_id" in list(importance)[:3]

    answer, _ = json.JSONDecoder().raw_decode(output, output.index('{"model_name"'))
    ranked = {own["name"]: own["data"] for own in answer["outputs"]}
    rows = {own["name"]: np.resize(own["data"], 3) for own in read("request.json")["inputs"]}
    model = ctrflow.load_model(first)
    due = model.predict(rows) + 5 * model.predict(rows, "like")
    assert ranked["places"] == np.argsort(-due).tolist()
    np.testing.assert_allclose(ranked["scores"], np.sort(due)[::-1], atol=1e-5)
