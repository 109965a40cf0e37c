"""The report in a real browser, the model behind MLflow's server, and metrics at size."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests

import ctrflow
from support import ROOT, SHOP, SMALL, shop_logs, write_config, write_every_feature

HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_report_shows_the_verdict_first_and_text_as_text(browser):
    logs = shop_logs(5000).rename(columns={"item": HOSTILE})
    logs["user"] = "</td><script>alert(2)</script>{{ 7 * 7 }}" + logs["user"]
    logs.to_csv("train.csv", index=False)
    data = SHOP | {"categorical": ["user", HOSTILE]}
    breakdown = {"slices": ["user", HOSTILE], "group_by": HOSTILE}
    models = {"long": SMALL, "short": SMALL | {"steps": 2}}
    config = write_config(name="report", data=data, models=models, evaluation=breakdown)
    ctrflow.run(config, "first")
    result = ctrflow.run(config, "out", {"models.long.epochs": 4})

    page, events = browser.new_page(), []
    for event in ("dialog", "request", "pageerror"):
        page.on(event, lambda happened: events.append(happened))
    page.set_content(Path("out/evaluate/long/report.html").read_text())
    verdict, *sections = page.locator("h2").all_inner_texts()
    assert "promoted" in verdict.lower()
    assert sections == [
        *("The gate", "Comparison", "Importance", "By user", f"By {HOSTILE}", "Training", "Data")
    ]
    assert HOSTILE in page.inner_text(".answers")
    assert page.locator(".importance .row").count() == 3
    assert page.evaluate("document.querySelector('.tiles').getBoundingClientRect().bottom") < 720
    text = page.inner_text("body")
    assert f"{result.metrics['valid']['auc']:.4f}" in text
    assert "</td><script>alert(2)</script>{{ 7 * 7 }}u" in text
    assert "version 1 champion" in text
    assert page.locator("svg").count() == 6
    assert page.locator("svg .rival").count() == 3
    assert (page.locator("img, script").count(), events) == (0, [])
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    page.set_content(Path("out/evaluate/short/report.html").read_text())
    assert page.inner_text(".verdict").startswith("Not selected")


def test_mlflow_serves_the_champion(start, free_port, tmp_path, home, cli):
    ctrflow.run(write_every_feature(tmp_path), "out", {"name": "served"})
    cli("predict", "out", "fresh.csv", "-o", "scores.csv")
    port, programs = free_port(), Path(sys.executable).parent
    start(
        *(programs / "mlflow", "models", "serve", "--model-uri=models:/served@champion"),
        *("--env-manager=local", "--host=127.0.0.1", f"--port={port}"),
        port=port,
        MLFLOW_TRACKING_URI=f"sqlite:///{home}/mlflow.db",
        PATH=f"{programs}:{os.environ['PATH']}",
    )
    rows = pd.read_csv("fresh.csv", keep_default_na=False, na_values=[""])
    records = json.loads(rows.to_json(orient="records"))
    url = f"http://127.0.0.1:{port}/invocations"
    scores = requests.post(url, json={"dataframe_records": records}).json()["predictions"]
    np.testing.assert_allclose(scores, pd.read_csv("scores.csv")["score"], atol=1e-5)
    refused = requests.post(url, json={"dataframe_records": [records[0] | {"price": "cheap"}]})
    assert (refused.status_code, "column price" in refused.text) == (400, True)


def test_metrics_stay_exact_in_memory_that_does_not_grow():
    def measure(rows):
        command = [sys.executable, ROOT / "benchmarks/metrics.py", f"--rows={rows}"]
        return json.loads(subprocess.check_output(command))

    few, many = measure(3_000_000), measure(12_000_000)
    assert many["auc"] == pytest.approx(many["counted_auc"], abs=1e-12)
    assert many["peak_mb"] < few["peak_mb"] + 60
