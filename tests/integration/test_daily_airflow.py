"""`ctrflow up` on PostgreSQL: several days under the real scheduler, and both pages in a browser.

With CTRFLOW_PICTURES set to a folder, the pictures of the docs are saved there.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests
from mlflow import MlflowClient
from playwright.sync_api import expect

from support import DAILY, SHOP, SMALL, day, has_ended, wait_until, write_config, write_days

MODEL = SMALL | {"learning_rate": 0.05, "pool": "cpu", "checkpoint_every_seconds": None}
CALLBACKS = '''
"""A user's own Airflow DAG, with a callback."""
from pathlib import Path
from ctrflow_airflow.factory import build_dag

def note(context):
    with Path({alerts!r}).open("a") as alerts:
        print(context["task"].task_id, context["exception"], file=alerts)

dag = build_dag({config!r}, default_args={{"on_failure_callback": note}})
'''


@pytest.fixture
def postgres(free_port):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "install PostgreSQL"
    with tempfile.TemporaryDirectory() as folder:
        user, port = {"user": "nobody"} if os.geteuid() == 0 else {}, free_port()
        if user:
            shutil.chown(folder, "nobody")
        options = ["-A", "trust", "-U", "airflow", "-E", "UTF8", "--no-sync"]
        subprocess.run(
            [programs / "initdb", "-D", "data", *options], cwd=folder, check=True, **user
        )
        server = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]
        with subprocess.Popen([*server, "-p", str(port)], cwd=folder, **user) as process:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.call(ready) == 0)
            yield f"postgresql+psycopg2://airflow@127.0.0.1:{port}/postgres"
            process.send_signal(signal.SIGINT)


class Airflow:
    def __init__(self, url, password):
        self.url, self.password, self._session = url, password, requests.Session()
        token = requests.post(f"{url}/auth/token", json={"username": "admin", "password": password})
        self._session.headers["Authorization"] = f"Bearer {token.json()['access_token']}"

    def call(self, route, method="GET", **content):
        reply = self._session.request(method, f"{self.url}/api/v2/{route}", json=content or None)
        return reply.json() if reply.status_code == 200 else None

    def wait(self, probe, seconds=300):
        deadline = time.monotonic() + seconds
        while not (found := probe()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(1.5)
        return found

    def trigger(self, dag, run, date=None, note=None, **conf):
        content = {"dag_run_id": run, "logical_date": date and f"{date}T06:00:00Z", "conf": conf}
        self.wait(lambda: self.call(f"dags/{dag}/dagRuns", "POST", note=note, **content), 90)

    def tasks(self, dag, run):
        tasks = self.call(f"dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]
        return {task["task_id"]: (task["state"], task["try_number"]) for task in tasks}

    def ending(self, dag, run):
        def state():
            return {self.call(f"dags/{dag}/dagRuns/{run}")["state"]} & {"success", "failed"}

        return self.wait(state).pop()

    def log(self, dag, run, task, attempt=1):
        return json.dumps(
            self.call(f"dags/{dag}/dagRuns/{run}/taskInstances/{task}/logs/{attempt}")
        )

    def note(self, dag, run):
        return self.call(f"dags/{dag}/dagRuns/{run}")["note"]

    def headline(self, dag, run, task):
        return self.call(f"dags/{dag}/dagRuns/{run}/taskInstances/{task}")["rendered_map_index"]

    def events(self, asset):
        found = self.call("assets/events")["asset_events"]
        return [event["extra"] for event in found if event["name"] == asset]


def write_configs(home):
    write_days([1, 2, 3])
    Path("configs").mkdir()
    daily = {"incremental": True, "train_days": 2, "max_champion_age_days": 1e-9}
    wild = SMALL | {"optimizer": "sgd", "learning_rate": 1e30}
    models = {"main": MODEL, "wild": wild, "wide": {"pool": "gpu", "workers": 4}}
    retrying = {"retries": 1, "retry_delay_seconds": 1}
    write_config(name="shop", data=DAILY, models=models, daily=daily, airflow=retrying)
    (home / "airflow/dags").mkdir(parents=True)
    paths = {
        "alerts": str(Path("alerts").absolute()),
        "config": str(Path("config.yaml").absolute()),
    }
    (home / "airflow/dags/mine.py").write_text(CALLBACKS.format(**paths))

    write_config("configs/other.yaml", "other", data=SHOP, pools={"gpu": {"slots": 2}})


@pytest.mark.timeout(1200)
def test_days_under_the_scheduler_and_the_pages_in_a_browser(
    postgres, start, free_port, tmp_path, browser
):
    write_configs(home := tmp_path / "home")
    ports = [f"--airflow-port={free_port()}", f"--mlflow-port={free_port()}"]
    environment = {"CTRFLOW_HOME": str(home), "CTRFLOW_AIRFLOW_DATABASE": postgres}
    up = start(sys.executable, "-m", "ctrflow", "up", "configs", *ports, **environment)
    printed = tmp_path / "server-0.log"
    wait_until(lambda: "Ctrl-C" in printed.read_text() or up.poll() is not None, seconds=300)
    found = re.search(r"Airflow +(\S+).*password (\w+)\)\nMLflow +(\S+)", printed.read_text())
    assert found, printed.read_text()
    airflow, mlflow = Airflow(found[1], found[2]), MlflowClient(found[3], found[3])
    assert requests.get(f"{airflow.url}/api/v2/dags").status_code == 401

    airflow.wait(lambda: airflow.call("dags/other"), 90)
    play_the_first_day_in(page := browser.new_page(), airflow)
    play_two_more_days(airflow, mlflow, home, psutil.Process(up.pid))
    read_the_verdicts_in(page, airflow, mlflow)
    refuse_pools(airflow)
    assert airflow.call("dags/shop/dagVersions")["total_entries"] == 1

    processes = psutil.Process(up.pid).children(recursive=True)
    listening = [c for c in psutil.net_connections() if c.status == "LISTEN"]
    assert {c.laddr.ip for c in listening if c.pid in {p.pid for p in processes}} == {"127.0.0.1"}
    up.send_signal(signal.SIGINT)
    assert up.wait(90) == 0
    wait_until(lambda: all(map(has_ended, processes)), seconds=10)


def play_two_more_days(airflow, mlflow, home, up):
    def champion():
        return mlflow.get_model_version_by_alias("shop", "champion")

    def training_runs():
        experiment = mlflow.get_experiment_by_name("shop").experiment_id
        return mlflow.search_runs([experiment], "tags.`ctrflow.model` = 'main'")

    assert int(champion().version) == 1

    # Enough epochs to be killed in, at a rate that does not overfit.
    airflow.trigger(
        "shop", "day2", day(5), "By hand.", models=["main"], epochs=100, learning_rate=0.002
    )
    airflow.wait(lambda: airflow.tasks("shop", "day2")["wait"][0] == "deferred")
    write_days([4])
    airflow.wait(lambda: len(training_runs()) == 2)
    training = training_runs()[0].info.run_id
    wait_until(lambda: "curve/train_loss" in mlflow.get_run(training).data.metrics)
    (trainer,) = [
        p
        for p in up.children(recursive=True)
        if not has_ended(p) and p.cmdline()[3:5] == ["ctrflow", "train"]
    ]
    trainer.terminate()
    wait_until(lambda: mlflow.get_run(training).info.status == "KILLED")
    assert airflow.ending("shop", "day2") == "success"
    assert airflow.tasks("shop", "day2")["train_main"] == ("success", 2)
    assert "resuming at step" in airflow.log("shop", "day2", "train_main", 2)
    assert [(run.info.run_id, run.info.status) for run in training_runs()[:-1]] == [
        (training, "FINISHED")
    ]
    start = mlflow.get_run(champion().run_id).data.tags["ctrflow.start"]
    assert start == f"warm start from version 1, with {day(3)}"
    planned = airflow.log("shop", "day2", "plan")
    for line in (
        f"the run's date is {day(5)}",
        f"training on {day(3)}; validation on {day(4)}",
        "warm start from version 1",
        "the form changed learning_rate of main from 0.05 to 0.002",
    ):
        assert f"plan: {line}" in planned
    assert not airflow.headline("shop", "day2", "train_main"), "the first try's failure is gone"
    assert airflow.note("shop", "day2").endswith("\n\nBy hand.")

    write_days([5])
    pd.read_csv(f"logs/{day(5)}.csv").assign(price=None).to_csv(f"logs/{day(5)}.csv", index=False)
    airflow.trigger("shop", "day3", day(6), models=["main"])
    assert airflow.ending("shop", "day3") == "failed"
    tasks = airflow.tasks("shop", "day3")
    assert (tasks["etl"], tasks["train_main"][0]) == (("failed", 1), "upstream_failed")
    assert (int(champion().version), len(mlflow.search_model_versions("name = 'shop'"))) == (2, 2)
    alerts = Path("alerts").read_text()
    assert "100% of column price is missing" in alerts
    assert alerts.count("tidy The champion of shop") == 3
    assert [event["version"] for event in airflow.events("shop.champion")] == [1, 2]
    assert airflow.events("shop.encoded")[1:] == [{"folder": f"{home}/runs/shop/day2/etl"}]


def read_the_verdicts_in(page, airflow, mlflow):
    def verdict(version):
        run = mlflow.get_run(mlflow.get_model_version("shop", version).run_id)
        return (
            f"Promoted: version {version}, AUC {run.data.metrics['valid_auc']:.4f}. It went live."
        )

    page.goto(f"{airflow.url}/dags/shop/tasks/promote/task_instances")
    for version in "12":
        expect(page.get_by_role("cell", name=verdict(version))).to_be_visible()
    page.goto(f"{airflow.url}/dags/shop/runs/day2")
    expect(page.get_by_text(verdict("2"))).to_have_count(2)  # the note, and the task's row
    expect(page.get_by_role("cell", name=f"{day(5)}: warm from version 1")).to_be_visible()
    picture(page, "airflow-run")
    page.get_by_role("button", name="note").first.click()
    report = page.get_by_role("dialog").get_by_role("link", name="Report").get_attribute("href")
    assert report.endswith(f"{mlflow.get_model_version('shop', '2').run_id}/artifacts/report.html")
    page.goto(f"{airflow.url}/dags/shop/runs/day3")
    page.get_by_role("button", name="note").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("etl failed: .*100% of column price is missing")
    )
    for path, button, text in (
        ("", "Dag Docs", "Categorical: user, item."),
        ("/tasks/promote", "Documentation", "The validation AUC must be at least 0.55."),
    ):
        page.goto(f"{airflow.url}/dags/shop{path}")
        page.get_by_role("button", name=button).first.click()
        expect(page.get_by_role("dialog")).to_contain_text(text)


def refuse_pools(airflow):
    for run, message in {
        "small": r"Pool gpu has 2 slot\(s\), and task train_wide takes 4",
        "absent": "Airflow has no pool gpu.*airflow pools set gpu 4",
    }.items():
        airflow.trigger("shop", run)
        assert airflow.ending("shop", run) == "failed"
        assert re.search(message, airflow.log("shop", run, "wait"))
        airflow.call("pools/gpu", "DELETE")


def picture(page, name):
    if folder := os.environ.get("CTRFLOW_PICTURES"):
        page.wait_for_timeout(3000)
        style = "[title*=mlartifacts], .artifact-info-path { visibility: hidden }"
        page.screenshot(path=f"{folder}/{name}.png", style=style)


def play_the_first_day_in(page, airflow):
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    page.goto(f"{airflow.url}/dags/shop")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(airflow.password)
    page.locator("button[type=submit]").click()
    page.get_by_role("button", name="Trigger").first.click()
    epochs = page.locator("input[name=element_epochs]")
    epochs.press_sequentially("-1")
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    expect(page.get_by_text("'-1' does not match").first).to_be_visible()
    page.reload()  # the message lies over the button
    page.get_by_role("button", name="Trigger").first.click()
    epochs.fill("3")
    page.locator("input[name=element_date]").fill(day(4))
    page.get_by_role("combobox", name="Select one or multiple").press("Backspace")  # not `wide`
    picture(page, "airflow-form")
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    page.wait_for_url("**/runs/manual__*")
    run = page.url.partition("/runs/")[2].split("/")[0]
    assert airflow.ending("shop", run) == "success"
    states = {task: state for task, (state, _) in airflow.tasks("shop", run).items()}
    assert [states[f"train_{name}"] for name in ("main", "wild", "wide")] == [
        "success",
        "failed",
        "skipped",
    ]

    assert "from scratch on 2 days" in airflow.log("shop", run, "plan")
    assert "the form changed epochs of main from 2 to 3" in airflow.log("shop", run, "plan")
    assert re.match(r"(?s)\*\*Promoted: version 1.*train\\_wild failed", airflow.note("shop", run))

    page.goto(f"{airflow.url}/dags/shop/runs/{run}/tasks/promote/details")
    links = [page.get_by_role("link", name=name, exact=True) for name in ("MLflow run", "Report")]
    expect(links[0]).to_be_visible()
    picture(page, "airflow-task")
    auc = re.search(r"main, valid +AUC (0\.\d\d)", airflow.log("shop", run, "promote"))[1]
    with page.expect_popup() as opened:
        links[0].click()
    expect(
        opened.value.get_by_role("row").filter(has_text=re.compile(rf"^valid_auc{auc}"))
    ).to_be_visible()
    back = opened.value.get_by_role("link", name="Open in Airflow").get_attribute("href")
    assert requests.utils.unquote(back) == requests.utils.unquote(
        f"{airflow.url}/dags/shop/runs/{run}"
    )
    opened.value.close()
    with page.expect_popup() as opened:
        links[1].click()
    expect(
        opened.value.frame_locator("iframe").first.get_by_role("heading", name="Promoted")
    ).to_be_visible()
    opened.value.set_viewport_size({"width": 1800, "height": 900})
    picture(opened.value, "mlflow-report")
