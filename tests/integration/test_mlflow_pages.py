"""Four days of a pipeline, as MLflow's own pages show them in a browser.

With CTRFLOW_PICTURES set to a folder, the picture of the docs is saved there.
"""

import os
import re
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect

import ctrflow
from support import DAILY, SMALL, day, read, stage, write_config, write_days

# By the day on which the data ends, in the order of the runs. The last one is a backfill.
SETTINGS = {
    5: {},
    6: {"models.dlrm.learning_rate": 0.03, "promotion.auc_tolerance": 0.05},
    7: {"models.dlrm.learning_rate": 0.0001},
    4: {},
}


@pytest.fixture
def shop(start, free_port, tmp_path, monkeypatch):
    write_days(range(1, 8))
    pd.DataFrame({"item": range(60), "brand": [*"abc"] * 20}).to_csv("items.csv", index=False)
    data = DAILY | {
        "categorical": ["user", "item", "brand"],
        "joins": [{"path": "items.csv", "key": "item", "take": ["brand"]}],
    }
    models = {"dlrm": SMALL | {"learning_rate": 0.05}}
    write_config(name="shop", data=data, models=models, daily={"train_days": 3})
    monkeypatch.setenv("CTRFLOW_HOME", str(tmp_path / "home"))
    runs = {
        number: ctrflow.run("config.yaml", f"day{number}", {"daily.date": day(number + 1)} | own)
        for number, own in SETTINGS.items()
    }
    assert [run.outcome for run in runs.values()] == ["promoted"] * 2 + ["rejected"] * 2
    client = MlflowClient(f"sqlite:///{tmp_path}/home/mlflow.db")
    assert [run.info.status for run in client.search_runs(["1"])] == ["FINISHED"] * 8
    port, store = free_port(), f"--backend-store-uri=sqlite:///{tmp_path}/home/mlflow.db"
    start(
        *(sys.executable, "-m", "mlflow", "server", store, "--no-serve-artifacts", "--workers=1"),
        *("--host=127.0.0.1", f"--port={port}", f"--default-artifact-root={tmp_path}"),
        port=port,
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    aucs = {number: run.metrics["valid"]["auc"] for number, run in runs.items()}
    return SimpleNamespace(url=f"http://127.0.0.1:{port}/#", runs=runs, aucs=aucs)


@pytest.mark.timeout(600)
def test_the_pages_tell_runs_days_and_versions_apart(shop, browser):
    browser.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    browser.route(re.compile(r"^https?://(?!127\.0\.0\.1:)|/assistant/"), lambda it: it.abort())
    page = browser.new_page()
    page.set_viewport_size({"width": 1600, "height": 900})
    open_the_experiment(page, shop)
    read_the_list(page, shop)
    open_a_dataset(page)
    plot_by_day(page, shop)
    compare_two_runs(page, shop)
    read_a_run(page, shop)
    open_the_versions(page, shop)


def follow(page, name):
    """MLflow opens a description's links in a new tab, which would load the whole page again."""
    link = page.get_by_role("link", name=name, exact=True)
    expect(link).to_be_in_viewport()
    page.goto(link.evaluate("link => link.href"))


def row_of(page, text):
    """Of the list of runs, whose pinned columns are a row of their own."""
    return page.get_by_role("row").filter(has_text=text).first


def open_the_experiment(page, shop):
    page.goto(f"{shop.url}/experiments/1")
    expect(page.get_by_role("link", name="All runs")).to_be_in_viewport()  # also beside traces
    page.get_by_role("button", name="Close").click()  # the assistant's panel
    page.get_by_role("button", name="Model training").click()
    page.goto(f"{shop.url}/experiments")
    page.get_by_role("link", name="shop", exact=True).click()
    page.wait_for_url("**/experiments/1/runs?*")


def read_the_list(page, shop):
    for number, run in shop.runs.items():
        mark = "✓" if run.outcome == "promoted" else "✗"
        brief = f"{day(number)[5:]} {mark} {shop.aucs[number]:.3f}"
        name = row_of(page, brief).get_by_role("link")
        expect(name).to_contain_text(f"{brief} dlrm")
        room = name.evaluate(
            """(link, length) => {
                const text = document.createTreeWalker(link, NodeFilter.SHOW_TEXT).nextNode();
                const range = new Range();
                range.setStart(text, 0);
                range.setEnd(text, length);
                const cell = link.closest('.ag-cell').getBoundingClientRect();
                return cell.right - range.getBoundingClientRect().right;
            }""",
            len(brief),
        )
        assert room > 20, "the column cuts off the AUC"


def open_a_dataset(page):
    page.get_by_text("shop-train").first.click()  # of the backfill
    drawer = page.get_by_role("dialog")
    for number in (1, 2, 3):
        expect(drawer.get_by_text(f"{day(number)}.csv")).to_be_visible()
    drawer.get_by_text("shop-joins.0").click()
    expect(drawer.get_by_text("items.csv", exact=True)).to_be_visible()
    page.keyboard.press("Escape")


def plot_by_day(page, shop):
    follow(page, "All runs")
    champion = read("day7/promote/promotion.json")["comparison"]["champion"]["auc"]
    cells = page.locator(f"[row-id='{shop.runs[7].mlflow_run_id}'] .ag-cell")
    expect(cells.filter(has_text=re.compile("^rejected$"))).to_be_visible()
    expect(cells.filter(has_text=str(champion)[:4])).not_to_have_count(0)
    if folder := os.environ.get("CTRFLOW_PICTURES"):
        page.wait_for_timeout(2000)
        clip = {"x": 0, "y": 0, "width": 1600, "height": 560}
        page.screenshot(path=f"{folder}/mlflow-runs.png", clip=clip)

    follow(page, "AUC by day")
    line = page.wait_for_function(
        "document.querySelector('.js-plotly-plot')?.data?.find(line => line.x.length == 4)"
    ).evaluate("line => ({x: [...line.x], y: [...line.y]})")
    dates = pd.to_datetime(line["x"], unit="ms").strftime("%F")
    assert list(dates) == [day(number) for number in sorted(shop.aucs)]
    expect(page.locator(".xtick").filter(has_text="Mar 5")).to_be_visible()
    assert line["y"] == pytest.approx([auc for _, auc in sorted(shop.aucs.items())])


def compare_two_runs(page, shop):
    first, second = (shop.runs[number].mlflow_run_id for number in (5, 6))
    page.goto(f'{shop.url}/compare-runs?runs=["{first}","{second}"]&experiments=["1"]')
    for key, values in {
        "models.dlrm.learning_rate": "0.050.03",
        "promotion.auc_tolerance": "0.05",
        "day": day(5) + day(6),
    }.items():
        row = page.locator("tr").filter(has=page.get_by_text(key, exact=True))
        expect(row).to_contain_text(values)
        expect(row).to_have_class(re.compile("diff-row"))


def read_a_run(page, shop):
    page.goto(f"{shop.url}/experiments/1/runs/{shop.runs[7].mlflow_run_id}")
    theirs = read("day7/promote/promotion.json")["comparison"]["champion"]["auc"]
    baseline = shop.runs[7].metrics["valid"]["baseline"]["auc"]
    figures = f"AUC {shop.aucs[7]:.4f}, against {theirs:.4f} for version 2 and {baseline:.4f} for"
    expect(page.get_by_text(re.compile(f"Rejected on .*{figures}"))).to_be_in_viewport()
    page.get_by_role("link", name="dlrm", exact=True).click()
    expect(
        page.get_by_text(re.compile(r"The weights of step \d+ of \d+ were kept"))
    ).to_be_visible()
    for name in ("kept_step/valid_auc", "last_step/valid_auc"):
        expect(page.get_by_role("link", name=name, exact=True)).to_be_attached()


def open_the_versions(page, shop):
    for version, number in enumerate((5, 6, 7), 1):
        page.goto(f"{shop.url}/models/shop/versions/{version}")
        expect(page.get_by_text(f"The data ends on {day(number)}.")).to_be_visible()
        expect(page.get_by_text(re.compile(r"@\s*champion"))).to_have_count(int(version == 2))
        if version > 1:
            theirs = read(f"day{number}/promote/promotion.json")["comparison"]["champion"]
            against = f"AUC {shop.aucs[number]:.4f}, against {theirs['auc']:.4f} for version"
            expect(page.get_by_text(f"{against} {version - 1}")).to_be_visible()
    follow(page, "Report")
    report = page.frame_locator("iframe").first
    expect(report.get_by_text(re.compile("rejected", re.IGNORECASE)).first).to_be_visible()

    stage("rollback", "config.yaml")
    page.goto(f"{shop.url}/models/shop/versions/2")
    page.reload()
    expect(page.get_by_text("Rolled back to version 1 on")).to_be_visible()
    expect(page.get_by_text(f"AUC {shop.aucs[6]:.4f}, against")).to_be_visible()
    expect(page.get_by_text(re.compile(r"@\s*champion"))).to_have_count(0)
