"""`export.tables`: what it saves and costs, and that the gate judges what is served."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import ctrflow
from ctrflow.models.narrow_statistics import NarrowStatistics
from ctrflow.models.target_statistics import count_table
from support import PAIRS, SHOP, SMALL, pair_logs, read, shop_logs, write_config


def exported(tables):
    """The model's size, and its scores for the validation rows."""
    ctrflow.run("config.yaml", "out", {"export.tables": tables, "promotion.to": "none"})
    size = next(Path("out/export").rglob("model.onnx")).stat().st_size
    return size, ctrflow.load_model("out").predict(pd.read_parquet("out/etl/raw/valid"))


def test_the_reported_size_and_cost_are_the_true_ones():
    logs = pair_logs(24_000)
    logs.assign(site=np.arange(len(logs)) // 2).to_csv("train.csv", index=False)
    models = {"m": {"architecture": "autofm", "epochs": 1, "top_mlp": [8]}}
    write_config(data=PAIRS, etl={"min_count": 1}, models=models)
    whole, exact = exported("fp32")
    assert Path("out/train/m/model/statistics.safetensors").exists()
    labels = pd.read_parquet("out/etl/raw/valid")["y"]
    for tables, largest_share, tolerance in (("fp16", 0.6, 1e-3), ("int8", 0.42, 1e-2)):
        size, scores = exported(tables)
        reported = read("out/export/metrics.json")["tables"]
        assert size / whole == pytest.approx(reported["size_share"])
        assert size / whole < largest_share
        assert 0 < np.abs(scores - exact).max() < tolerance
        drop = roc_auc_score(labels, exact) - roc_auc_score(labels, scores)
        assert reported["auc_drop"] == pytest.approx(drop, abs=1e-5)
        shift = scores.mean(dtype=float) / exact.mean(dtype=float) - 1
        assert reported["calibration_shift"] == pytest.approx(shift, abs=1e-6)


def test_a_cost_past_the_limit_fails_and_the_gate_judges_the_rounded_scores(cli, monkeypatch):
    monkeypatch.setattr("ctrflow.serving.onnx_tables._LARGEST_INT8", 0.4)  # all round to 0
    shop_logs(4000).to_csv("train.csv", index=False)
    write_config(name="rounded", data=SHOP, models={"m": SMALL}, export={"tables": "int8"})
    run = ["run", "config.yaml", "--out=out"]
    assert "export.max_auc_drop is 0.001. Use fp16" in cli(*run, status=2)
    assert not Path("out/export").exists()

    exact = read("out/evaluate/m/metrics.json")["valid"]["auc"]
    loose = {"export.max_auc_drop": 1, "export.max_calibration_shift": 1}
    result = ctrflow.run("config.yaml", "out", loose | {"promotion.min_auc": exact - 0.0005})
    raw = pd.read_parquet("out/etl/raw/valid")
    served = roc_auc_score(raw["y"], ctrflow.load_model("out").predict(raw))
    assert result.outcome == "rejected"
    assert f"{served:.4f}" in " ".join(result.reasons)


@pytest.mark.parametrize("entries", [0, 1, 9, 150_000])
def test_narrow_statistics_find_each_key_and_no_other(entries):
    random = np.random.default_rng(entries)
    keys, absent = np.split(random.choice(1 << 61, entries + 1000, replace=False), [entries])
    counts = np.float32(random.zipf(1.5, (entries, 1)).clip(max=10**8) * [1, -0.37])
    statistics = NarrowStatistics(count_table(keys, counts), is_binary=False)
    np.testing.assert_allclose(statistics.find(torch.from_numpy(keys)), counts, rtol=5e-4)
    assert not statistics.find(torch.from_numpy(absent)).any()
