"""`NAME_rank` on a real Triton server."""

import json
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests

import ctrflow
import signals
from past_support import HOUR, NEWS, START, news_logs
from support import ROOT, wait_until, write_config, write_every_feature

PYTHON = {"backend": "python"}


def body(columns, top=None, *, as_rows=False):
    inputs = [] if top is None else [{"name": "top", "datatype": "INT32", "data": [top]}]
    for name, values in columns.items():
        is_text = values.dtype == "str"
        data = list(values) if is_text else np.ravel(values.tolist()).astype(float).tolist()
        inputs.append({"name": name, "datatype": "BYTES" if is_text else "FP32", "data": data})
    return {"inputs": [own | {"shape": [len(own["data"]), *[1] * as_rows]} for own in inputs]}


def ranking(rows, context, items=slice(None), top=None):
    return body(
        {name: rows[name][:1] if name in context else rows[name][items] for name in rows}, top
    )


def ask(server, model, request, session=requests):
    reply = session.post(f"{server.url}/v2/models/{model}/infer", json=request).json()
    return reply.get("error") or {own["name"]: own["data"] for own in reply["outputs"]}


def assert_ranked(answer, due, top=None):
    assert isinstance(answer, dict), answer
    np.testing.assert_allclose(answer["scores"], np.sort(due)[::-1][:top], atol=1e-5)
    np.testing.assert_allclose(answer["scores"], due[answer["places"]], atol=1e-5)
    assert len(set(answer["places"])) == len(answer["places"])


def with_context(rows, context, at):
    return rows.assign(**{name: [rows[name].iloc[at]] * len(rows) for name in context})


def test_the_manuals_examples(triton, real_data, side_environment):
    Path("data").symlink_to(real_data)
    text = (ROOT / "docs/how-to/ranking.md").read_text()
    in_process, client = re.findall("```python\n(.*?)```", text, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", in_process], text=True)
    address = triton(Path("run/export/model_repository").absolute()).url.removeprefix("http://")
    curl = re.search("```sh\n(curl.*?)```", text, re.DOTALL)[1]
    by_client, by_curl = (
        subprocess.check_output([program, "-c", own.replace("localhost:8000", address)], text=True)
        for program, own in ((side_environment("triton") / "python", client), ("sh", curl))
    )
    movies = np.array([1, 50, 318, 2571, 4993])
    due = ctrflow.load_model("run").predict({"userId": [7] * 5, "movieId": movies})
    assert_ranked({own["name"]: own["data"] for own in json.loads(by_curl)["outputs"]}, due, 3)
    for output in (printed, by_client):
        numbers = list(map(float, re.findall(r"[\d.]+", output)))
        np.testing.assert_allclose(
            numbers, [*movies[np.argsort(-due)[:3]], *np.sort(due)[:1:-1]], 0, 1e-5
        )


def test_every_feature_with_rankings_and_rows_in_one_batch(triton, tmp_path):
    context = ["user", "when", "tags", "score"]
    export = PYTHON | {"rank": {"context": context}, "max_batch_size": 300, "tables": "int8"}
    settings = {"models.main": {"epochs": 2}, "promotion.to": "none", "export.cores": 4}
    ctrflow.run(write_every_feature(tmp_path, export=export), "out", settings)
    model, server = ctrflow.load_model("out"), triton(tmp_path / "out/export/model_repository")
    fresh = pd.read_csv("fresh.csv", dtype=str, keep_default_na=False)
    fresh[["price", "score"]] = fresh[["price", "score"]].apply(pd.to_numeric).fillna(0.0)

    def check(at):
        rows, items = with_context(fresh, context, at), slice((0, 1, 2, 200)[at % 4])
        top, due = (None, 0, 3, 999, 1)[at % 5], model.predict(rows)
        assert_ranked(
            ask(server, "every_rank", ranking(rows, context, items, top)), due[items], top
        )
        whole = ask(server, "every", body(fresh[at : at + 3], as_rows=True))
        np.testing.assert_allclose(whole["__score__"], model.predict(fresh[at : at + 3]), atol=1e-5)
        request, message = refused[at % len(refused)]
        reply = requests.post(f"{server.url}/v2/models/every_rank/infer", json=request)
        assert reply.status_code == 400
        assert message in reply.json()["error"]

    uneven = {name: fresh[name][: 1 if name in context else 4 + (name == "item")] for name in fresh}
    refused = [
        (ranking(pd.concat([fresh] * 2), context), "400 items, and the limit is 300"),
        (ranking(fresh.assign(when="yesterday"), context), "column when holds"),
        (ranking(fresh, context, top=-1), "top is -1"),
        (ranking(fresh, context[1:]), "user"),
        (body(uneven), "differ in length"),
    ]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, range(60)))


def test_tasks_sequences_and_vectors(triton):
    signals.all_four(2000).to_parquet("train.parquet")
    rows = signals.as_request(signals.all_four(40, seed=1))
    context = [name for name in rows if name not in ("item", "query")]
    export = PYTHON | {"blend": {"buy": 2}, "rank": {"context": context}}
    ctrflow.run(write_config(name="blended", data=signals.ALL_FOUR, export=export), "out")
    server, rows = (
        triton(Path("out/export/model_repository").absolute()),
        with_context(rows, context, 5),
    )
    rows["query"] = rows["query"].map(np.nan_to_num)
    due = ctrflow.load_model("out").predict(rows, "blend")
    for items in (slice(0), slice(1), slice(None)):
        assert_ranked(ask(server, "blended_rank", ranking(rows, context, items)), due[items])


@pytest.mark.parametrize(
    "mode", [["explicit"], ["poll", "--repository-poll-secs=1"]], ids=lambda own: own[0]
)
def test_16_clients_through_a_publish_a_refresh_and_rollbacks(triton, cli, mode):
    logs, name, context = news_logs(26), f"ranked_{mode[0]}", ["user", "tab"]
    hour = (logs["t"] - START) // HOUR
    for folder in ("live", "logs"):
        Path(folder).mkdir()
    options = "--exit-on-error=false", "--model-control-mode", *mode
    server = triton(Path("live").absolute(), *options)
    logs[hour < 22].to_csv("logs/first.csv")
    logs[hour.between(22, 23)].to_csv("valid.csv")
    promotion = {"repository": "live", "triton": server.url, "against_champion": False}
    data = NEWS | {"train": "logs", "valid": "valid.csv"}
    write_config(name=name, data=data, export=PYTHON, promotion=promotion)
    rows = with_context(logs[["user", "item", "tab"]].tail(20).astype(str), context, 0)
    asked = {name: body(rows, as_rows=True), f"{name}_rank": ranking(rows, context)}

    def served():
        """The champion's scores, as each of the two ensembles orders them."""
        scores = ctrflow.load_model(f"models:/{name}@champion").predict(rows)
        return {name: scores, f"{name}_rank": np.sort(scores)[::-1]}

    def client(model):
        with requests.Session() as session:
            while not done.wait(0.1):
                answer = ask(server, model, asked[model], session)
                answers.append(
                    (
                        model,
                        answer
                        if isinstance(answer, str)
                        else answer.get("score") or answer["scores"],
                    )
                )

    def version_of(model, scores):
        fits = (
            at
            for at, own in enumerate(versions)
            if not isinstance(scores, str) and np.allclose(scores, own[model], 0, 1e-5)
        )
        return next(fits, str(scores))

    ranks = f"--set=export.rank.context={context}"
    cli("run", "config.yaml", "--out=1")
    cli("run", "config.yaml", "--out=1", ranks)
    cli("run", "config.yaml", "--out=2", ranks, "--set=seed=1", "--set=promotion.to=none")
    logs[hour >= 24].to_csv("newer.csv")
    versions, answers, done = [served()], [], threading.Event()
    with ThreadPoolExecutor(16) as threads:
        clients = threads.map(client, [*asked] * 8)
        try:
            for command, due in (
                (["promote", "2/config.yaml", "--out=2", "--set=promotion.to=champion"], 1),
                (["refresh", "config.yaml", "--logs=newer.csv"], 2),
                (["rollback", "config.yaml", "--to=2"], 0),
            ):
                cli(*command)
                versions.append(served())
                wait_until(lambda due=due: {version_of(*a) for a in answers[-32:]} == {due}, 20)
        finally:
            done.set()
        list(clients)
    seen = Counter((model, version_of(model, scores)) for model, scores in answers)
    assert set(seen) == {(model, version) for model in asked for version in range(3)}, seen

    cli("rollback", "config.yaml", "--to=1")
    assert not Path(f"live/{name}_rank").exists()
    wait_until(lambda: isinstance(ask(server, f"{name}_rank", asked[f"{name}_rank"]), str), 20)
    assert len(ask(server, name, asked[name])["score"]) == len(rows)
