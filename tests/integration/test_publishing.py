"""Promotion and rollback under a real Triton server that is answering requests."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests

import ctrflow
from compatibility.releases import RELEASES
from ctrflow import storage
from ctrflow.serving.repository import Export
from ctrflow.transform.verification import checksums_file
from past_support import HOUR, NEWS, START, news_logs
from support import (
    ROOT,
    SHOP,
    SMALL,
    read,
    shop_logs,
    wait_until,
    write_config,
    write_every_feature,
)

ROWS = shop_logs(16, seed=9)
REQUEST = {
    "inputs": [
        {"name": name, "shape": [16, 1], "datatype": kind, "data": values.tolist()}
        for name, kind, values in (
            ("price", "FP32", ROWS["price"]),
            ("user", "BYTES", ROWS["user"]),
            ("item", "BYTES", ROWS["item"].astype(str)),
        )
    ]
}
MODES = {
    "explicit": ["--model-control-mode=explicit"],
    "poll": ["--model-control-mode=poll", "--repository-poll-secs=1", "--exit-on-error=false"],
}


def rewrite(repository, file, content):
    """With the checksums taken anew, so that only Triton can find the fault."""
    export = Export.find(repository)
    (repository / file).write_bytes(content)
    (checksums := export.transform / "checksums.json").unlink()
    storage.write_json(checksums, checksums_file(export.transform))
    export.write_info(export.read_info())


class Live:
    def __init__(self, name, server, client):
        self.name, self.url, self._client, self._scores = name, server.url, client, {}
        shop_logs(1500, seed=99).to_csv("valid.csv", index=False)
        write_config(
            name=name,
            data=SHOP | {"valid": "valid.csv"},
            models={"m": SMALL},
            export={"backend": "python"},
            promotion={"repository": "live", "triton": server.url, "against_champion": False},
        )

    def prepare(self, version, **settings):
        """Other rows give the same values other ids, so a mix of versions would show."""
        shop_logs(3000, seed=version).to_csv(f"{version}.csv", index=False)
        settings |= {"data.train": f"{version}.csv", "promotion.to": "none"}
        assert ctrflow.run("config.yaml", str(version), settings).version == version
        self._scores[version] = ctrflow.load_model(str(version)).predict(ROWS)
        return [
            "promote",
            f"{version}/config.yaml",
            f"--out={version}",
            "--set=promotion.to=champion",
        ]

    def answer(self, suffix=""):
        """The version whose scores Triton gives, or else what it said."""
        reply = requests.post(f"{self.url}/v2/models/{self.name}{suffix}/infer", json=REQUEST)
        scores = reply.json()["outputs"][0]["data"] if reply.ok else np.nan
        matches = (v for v, own in [*self._scores.items()] if np.allclose(scores, own, 0, 1e-5))
        return next(matches, reply.text)

    def champion(self):
        return int(self._client.get_model_version_by_alias(self.name, "champion").version)

    @contextmanager
    def under_load(self):
        answers, done = [], threading.Event()

        def ask():
            while not done.wait(0.01):
                answers.append(self.answer())

        threads = [threading.Thread(target=ask) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            yield answers
        finally:
            done.set()
            for thread in threads:
                thread.join()


@pytest.fixture
def live(triton, mlflow_client):
    def launch(name, mode):
        Path("live").mkdir()
        return Live(name, triton(Path("live").absolute(), *MODES[mode]), mlflow_client)

    return launch


def test_airflow_refreshes_a_live_server_and_no_request_fails(triton, cli, tmp_path):
    logs = news_logs(26)
    hour = (logs["t"] - START) // HOUR
    Path("live").mkdir()
    server = triton(Path("live").absolute(), *MODES["explicit"])
    Path("logs").mkdir()
    logs[hour < 22].to_csv("logs/first.csv")
    logs[hour.between(22, 23)].to_csv("valid.csv")
    logs[hour >= 24].to_csv("test.csv")
    pd.DataFrame({"item": range(99), "kind": np.arange(99) % 3}).to_csv("items.csv")
    data = NEWS | {"train": "logs", "valid": "valid.csv", "categorical": ["user", "item", "kind"]}
    data["joins"] = [{"path": "items.csv", "key": "item", "take": "kind"}]
    promotion = {"repository": "live", "triton": server.url}
    write_config(name="fresh", data=data, export={"backend": "python"}, promotion=promotion)
    cli("run", "config.yaml", "--out=served")
    cli("run", "config.yaml", "--out=all", "--set=data.test=test.csv", "--set=promotion.to=none")
    evaluated = pd.read_parquet("all/evaluate/default/test_scores.parquet")["score"].to_numpy()
    asked = [logs.loc[hour == own, ["user", "item", "tab"]].astype(str) for own in (24, 25)]
    (first,) = server.ask("http", "fresh", asked[:1])

    logs[hour == 24].to_csv("logs/second.csv")
    sample, statuses = read("live/fresh/1/sample_request.json"), Counter()
    command = [sys.executable, "-m", "ctrflow_airflow.demo", ROOT / "dags", "fresh.refresh"]
    with subprocess.Popen(command, env=os.environ | {"CTRFLOW_CONFIGS": str(tmp_path)}) as dag:
        while dag.poll() is None:
            statuses[
                requests.post(f"{server.url}/v2/models/fresh/infer", json=sample).status_code
            ] += 1
            time.sleep(0.02)
    assert (dag.returncode, set(statuses)) == (0, {200})
    bringing = [
        asked[1].assign(kind=(asked[1]["item"].astype(int) + n).mod(3).astype(str)) for n in (0, 1)
    ]
    second, same, other = server.ask("grpc", "fresh", [asked[1], *bringing])
    np.testing.assert_allclose([*first, *second], evaluated, atol=1e-5)
    np.testing.assert_allclose(same, second, atol=1e-6)
    assert not np.allclose(other, second, atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_no_request_fails_or_mixes_versions_through_promotions_and_rollbacks(live, cli, mode):
    shop = live(f"live_{mode}", mode)
    # A cross changes the tensors between the steps, and not the request.
    crossed = {"data.crosses": {"both": ["user", "item"]}}
    first, second, third = shop.prepare(1), shop.prepare(2), shop.prepare(3, **crossed)
    cli(*first)
    rollback = ["rollback", "config.yaml"]
    with shop.under_load() as answers:
        for command, version in ((second, 2), (third, 3), (rollback, 2), (rollback, 1)):
            cli(*command)
            assert shop.champion() == version
            wait_until(lambda version=version: answers[-10:] == [version] * 10, seconds=20)
    assert set(answers) == {1, 2, 3}, Counter(answers)
    folders = {
        path.name.removeprefix(shop.name) for path in Path("live").iterdir() if path.is_dir()
    }
    assert folders == {"", "_model", "_transform"}
    assert not [*Path("live").rglob("*.pyc")]


def test_a_polling_server_may_look_while_new_models_are_copied(live, cli, monkeypatch):
    shop = live("slow_disk", "poll")
    first, copy_tree = shop.prepare(1), storage.copy_tree

    def copy_and_stall(source, target):
        copy_tree(source, target)
        if "live" in target.parts:
            time.sleep(2)  # longer than Triton waits between two looks
            assert requests.get(f"{shop.url}/v2/health/ready").ok

    monkeypatch.setattr(storage, "copy_tree", copy_and_stall)
    cli(*first)
    assert (shop.champion(), shop.answer()) == (1, 1)


def test_a_polling_server_takes_a_version_that_failed_before(live, cli, mlflow_client):
    shop = live("mended", "poll")
    first, second = shop.prepare(1), shop.prepare(2)
    cli(*first)
    stored = Path(mlflow_client.get_model_version("mended", 2).source, "model_repository")
    step = "mended_transform/1/model.py"
    whole = (stored / step).read_bytes()
    with shop.under_load() as answers:
        rewrite(stored, step, b"import absent_package")
        assert "absent_package" in cli(*second, status=1)
        assert (shop.champion(), shop.answer()) == (1, 1)
        rewrite(stored, step, whole)
        cli(*second)
        assert (shop.champion(), shop.answer()) == (2, 2)
    assert set(answers) <= {1, 2}, Counter(answers)


def test_a_failed_or_killed_publish_leaves_the_last_version_serving(live, cli, mlflow_client):
    shop = live("faults", "explicit")
    first, second = shop.prepare(1), shop.prepare(2)
    cli(*first)
    stored = Path(mlflow_client.get_model_version("faults", 2).source, "model_repository")
    with shop.under_load() as answers:
        for file, damage, message in (
            ("faults_model/1/model.onnx", lambda data: data[:100], "INVALID_PROTOBUF"),
            (
                "faults_transform/1/transform/transform.json",
                lambda data: data.replace(b'"log": true', b'"log": false'),
                "Triton scores the sample request",
            ),
        ):
            whole = (stored / file).read_bytes()
            rewrite(stored, file, damage(whole))
            assert message in cli(*second, status=1)
            rewrite(stored, file, whole)
            assert (shop.champion(), shop.answer()) == (1, 1)

        with subprocess.Popen([sys.executable, "-m", "ctrflow", *second]) as process:
            wait_until(lambda: "[1, 2]" in Path("live/faults_model/config.pbtxt").read_text())
            os.kill(process.pid, signal.SIGKILL)
        assert (shop.champion(), shop.answer()) == (1, 1)
        cli(*second)
        assert (shop.champion(), shop.answer()) == (2, 2)

        # As a kill between the ensemble's switch and the alias leaves it.
        mlflow_client.set_registered_model_alias("faults", "champion", 1)
        assert "version 1 is published" in cli(*second)
        assert shop.answer() == 1
        cli(*second[:-1], "--set=promotion.to=challenger")
        assert (shop.answer(), shop.answer("_challenger")) == (1, 2)
    assert set(answers) == {1, 2}, Counter(answers)


def test_release_1s_exports_and_todays_follow_each_other_with_long_lists(triton, cli, tmp_path):
    Path("live").mkdir()
    server = triton(tmp_path / "live", *MODES["explicit"])
    live = {"repository": "live", "triton": server.url, "against_champion": False}
    write_every_feature(tmp_path, export={"backend": "python"}, promotion=live)
    RELEASES[0].unpack(tmp_path / "source")
    run = ["run", "config.yaml", "--set=name=following"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "source/pipeline"), "NUMBA_OPT": "0"}
    subprocess.run([sys.executable, "-m", "ctrflow", *run, "--out=1"], env=environment, check=True)
    rows = pd.read_csv("fresh.csv", dtype=str, keep_default_na=False)
    rows[["price", "score"]] = rows[["price", "score"]].apply(pd.to_numeric).astype(float)
    rows.loc[150, "tags"] = "|".join(["a", "b", "c", "new"] * 500)
    for command, out in (([*run, "--out=2", "--set=seed=1"], "2"), (["rollback", *run[1:]], "1")):
        cli(*command)
        (scores,) = server.ask("http", "following", [rows])
        np.testing.assert_allclose(scores, ctrflow.load_model(out).predict(rows), atol=1e-5)
