"""A third task needs what docs/how-to/extending.md lists, and no more."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import ctrflow
from support import SHOP, SMALL, read, shop_logs, write_config

POISSON = """
import math

from ctrflow.deferred import np, tf
from ctrflow.schema.tasks.spec import TaskSpec


class Poisson(TaskSpec):
    loss_title, curves, metric_titles = "Poisson loss", ("deviance",), {"deviance": "Deviance"}

    def known(self, labels): return labels >= 0
    def fitted(self, mean, deviation, logit_offset): return self
    def first_bias(self, mean): return math.log(mean)
    def curvature(self, mean): return mean
    def loss(self, outputs, targets): return outputs.exp() - targets * outputs
    def tensorflow_loss(self, outputs, targets): return tf.exp(outputs) - targets * outputs
    def link(self, values, backend): return backend.exp(values)
    def errors(self, y, m): return 2 * (y * np.log(np.maximum(y, 1e-9) / m) - y + m)
    def terms(self, labels, scores, weights): return {}
    def metrics(self, sums): return {"deviance": sums["loss"] / sums["weight"]}
    def rank_key(self, metrics): return (-metrics["deviance"],)
    def beats_the_mean(self, metrics): return True
    def headline(self, metrics): return f"deviance {metrics['deviance']:.4f}"
"""
RUNS = """
import ctrflow
ctrflow.run("config.yaml", "good")
ctrflow.run("config.yaml", "untrained", {"models.m.learning_rate": 1e-9})
"""


@pytest.mark.integration
def test_a_poisson_task_trains_reports_is_gated_and_leaves_out_unknown_labels():
    shutil.copytree(Path(ctrflow.__file__).parent, "source/ctrflow")
    Path("source/ctrflow/schema/tasks/poisson.py").write_text(POISSON)
    listing = Path("source/ctrflow/schema/tasks/__init__.py")
    text = listing.read_text().replace("import binary,", "import binary, poisson,")
    listing.write_text(
        text.replace('    "binary"', '    "poisson": poisson.Poisson,\n    "binary"')
    )
    logs = shop_logs(4000)
    counts = np.random.default_rng(0).poisson(8 * logs["p"])
    (logs := logs.assign(y=np.where(logs.index % 3, counts, -9))).to_csv("train.csv", index=False)
    data = SHOP | {"label": {"column": "y", "task": "poisson"}}
    write_config(name="counts", data=data, models={"m": SMALL}, evaluation={"slices": ["item"]})
    subprocess.run(
        [sys.executable, "-c", RUNS], env=os.environ | {"PYTHONPATH": "source"}, check=True
    )

    scored = pd.read_parquet("good/evaluate/m/valid_scores.parquet").query("label >= 0")
    expected = mean_poisson_deviance(scored["label"], scored["score"])
    assert read("good/evaluate/m/metrics.json")["valid"]["deviance"] == pytest.approx(
        expected, 1e-4
    )
    assert read("good/etl/dataset.json")["splits"]["train"]["label_mean"] == pytest.approx(
        counts.mean(), 0.05
    )
    assert "Deviance" in Path("good/evaluate/m/report.html").read_text()
    assert read("good/promote/promotion.json")["outcome"] == "promoted"
    assert "Deviance is" in read("untrained/promote/promotion.json")["reasons"][0]
