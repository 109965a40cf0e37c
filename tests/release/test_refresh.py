"""then = live, in serving: a model that is refreshed on time gives evaluation's scores."""

import re
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from upath import UPath

import ctrflow
from ctrflow.config import load_config
from ctrflow.evaluation.report import render
from ctrflow.runs import reports
from ctrflow.stages.plan import reopen
from past_support import HOUR, NEWS, START, news_logs
from support import SHOP, SMALL, read, run_etl, shop_logs, write_config

LOGS = news_logs(44)
KEYS = ["user", "item", "tab"]
SPLIT = {"valid": "valid.csv"}


def hours(first, stop):
    return LOGS[(LOGS["t"] - START).between(first * HOUR, stop * HOUR, "left")]


def write(first, stop, path=None):
    hours(first, stop).to_csv(path := path or f"{first}-{stop}.csv", index=False)
    return path


def train(folder, name, past=None, model=None, **sections):
    """`served` has read 40 hours. `all` has the same weights, and scores 4 more as test rows."""
    with chdir(folder):
        write(0, 36, "train.csv"), write(36, 40, "valid.csv"), write(40, 44, "test.csv")
        data = NEWS | SPLIT | {"past": NEWS["past"] | (past or {})}
        config = write_config(
            name=name, data=data, models={"m": model or {"epochs": 4}}, **sections
        )
        ctrflow.run(config, "served")
        ctrflow.run(config, "all", {"data.test": "test.csv", "promotion.to": "none"})
    scores = pd.read_parquet(folder / "all/evaluate/m/test_scores.parquet")["score"]
    return pd.Series(scores.to_numpy(), hours(40, 44).index)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    promotion = {"repository": "live", "calibration": [0.5, 2]}  # nine items are held out
    return folder, train(folder, "news", promotion=promotion)


@pytest.fixture
def refresh(trained, cli):
    def run(source, logs, out, *more, status=0):
        arguments = ["--from", source, "--logs", logs, "--out", out, *more]
        return cli("refresh", trained[0] / "config.yaml", *arguments, status=status)

    return run


def assert_scores(model, hour, evaluated):
    rows = hours(hour, hour + 1)
    scores = ctrflow.load_model(model).predict(rows[KEYS])
    np.testing.assert_allclose(scores, evaluated[rows.index], atol=1e-5)


def test_the_past_ranks_items_that_training_never_saw(trained):
    rows = hours(42, 44)
    assert rows["item"].min() > hours(0, 36)["item"].max()
    best = roc_auc_score(rows["y"], rows["p"])
    assert roc_auc_score(rows["y"], trained[1][rows.index]) > best - 0.08 > 0.65

    rows = hours(40, 44)
    new = rows[rows["item"] > hours(0, 36)["item"].max()]
    reported = read(trained[0] / "all/evaluate/m/metrics.json")["test"]["new"]["item"]
    assert reported["auc"] == pytest.approx(roc_auc_score(new["y"], trained[1][new.index]))
    assert "New values" in (trained[0] / "all/evaluate/m/report.html").read_text()


def test_the_report_explains_counters_and_what_they_do_to_grouped_auc(trained):
    out = UPath(trained[0] / "all")
    contents = reports.of_selected(reopen(load_config(out / "config.yaml"), out))
    page = render(contents)
    assert "past.item stands for the counters by item." in page
    assert "It was tested on test.csv." in page
    for column, is_counted in (("user", True), ("session", False), (None, False)):
        assert ("A click raises" in render(replace(contents, group_by=column))) == is_counted


def test_each_hours_refresh_gives_evaluations_scores(trained, refresh):
    assert_scores(model := trained[0] / "served", 40, trained[1])
    for hour in (41, 42, 43):
        refresh(model, write(hour - 1, hour), model := "refreshed")
        assert_scores(model, hour, trained[1])


def test_rows_count_once_in_any_order_overlap_and_format(trained, refresh):
    new = hours(40, 42).sample(frac=1, random_state=0)
    new[:100].to_parquet("some.parquet")
    assert "100 new row(s)" in refresh(trained[0] / "served", "some.parquet", "a")
    assert "nothing is new" in refresh("a", "some.parquet", "a")
    assert f"{len(new) - 100} new row(s)" in refresh("a", write(30, 42), "b")
    assert "nothing is new" in refresh("b", write(0, 41), "c")
    assert_scores("c", 42, trained[1])


def test_beyond_the_listed_rows_old_ones_are_left_out_and_that_is_said(
    trained, refresh, monkeypatch
):
    monkeypatch.setattr("ctrflow.etl.past.seen.MOST_ROWS", 50)
    refresh(trained[0] / "served", write(40, 41), "a")
    assert "are too old to be told" in refresh("a", write(38, 42), "b")
    assert_scores("b", 42, trained[1])


def test_rows_within_the_delay_are_counted_later_with_their_final_labels(tmp_path, cli):
    evaluated = train(tmp_path, "delayed", {"delay": "30m"}, SMALL | {"backend": "tensorflow"})
    at = [f"--at={pd.Timestamp(START + hour * HOUR, unit='s')}" for hour in range(44)]
    assert "lies before" in cli("refresh", "config.yaml", "--out=a", at[40], status=2)
    assert "has not begun" in cli("refresh", "config.yaml", "--out=a", "--at=2262-01-01", status=2)
    rows = hours(40, 44)
    rows.assign(y=rows["y"] * (rows["t"] < START + 41.5 * HOUR)).to_csv("so_far.csv")
    assert "are too recent" in cli("refresh", "config.yaml", "--logs=so_far.csv", "--out=a", at[42])
    assert_scores("a", 42, evaluated)
    cli("refresh", "config.yaml", "--from=a", "--logs=test.csv", "--out=b", at[43])
    assert_scores("b", 43, evaluated)


def test_a_refresh_is_published_rolled_back_and_gated_against_fairly(
    trained, cli, mlflow_client, monkeypatch
):
    import mlflow

    (folder, evaluated), config = trained, trained[0] / "config.yaml"
    assert "Version 1 is up to date" in cli("refresh", config)
    assert "is version 1, refreshed" in cli("refresh", config, "--logs", write(40, 42))
    assert "is up to date" in cli("refresh", config, "--logs", write(40, 42))
    for model in ("models:/news@champion", folder / "live"):
        assert_scores(model, 42, evaluated)
    champion, rows = mlflow_client.get_model_version_by_alias("news", "champion"), hours(42, 43)
    registered = mlflow.pyfunc.load_model(champion.source).predict(rows[KEYS])
    np.testing.assert_allclose(registered, evaluated[rows.index], atol=1e-5)

    # Its snapshot now holds these rows, and it must still score them as of their own time.
    later = {"data.train": write(0, 40), "data.valid": write(40, 44), "models.m": SMALL}
    expected = roc_auc_score(hours(40, 44)["y"], evaluated)
    for name, change in {
        "same": {},
        "other": {"data.past": {"every": "2h", "counters": "user"}},
    }.items():
        ctrflow.run(config, name, later | change | {"promotion.to": "none"})
        compared = read(f"{name}/promote/promotion.json")["comparison"]
        assert compared["champion"]["auc"] == pytest.approx(expected, abs=1e-4)

    assert "Version 1 is the champion" in cli("rollback", config)
    assert_scores(folder / "live", 40, evaluated)
    assert "on hold" in cli("refresh", config, "--logs", write(40, 41))
    cli("rollback", config, "--release")
    assert "was rolled back" in cli("refresh", config, "--logs", write(40, 42))
    cli("refresh", config, "--logs", write(40, 41))
    assert_scores(folder / "live", 41, evaluated)

    # Refreshes do not crowd out the trained versions, and the champion's own is always shown.
    monkeypatch.setattr("ctrflow.release.status._NEWEST", 2)
    cli("refresh", config, "--logs", write(41, 43))
    shown = cli("status", config)
    rows = re.findall(r"^\d+ +(?:champion +)?(\w+)", shown, re.MULTILINE)
    assert len(rows) == 4
    assert rows[0] == rows[-1] == "promoted"
    assert set(rows[1:3]) <= {"passed", "rejected"}
    assert re.search(r"^Version \d+ is version \d+, refreshed", shown, re.MULTILINE)
    assert "Version 1: promoted on" in shown


def test_a_row_from_the_far_future_does_not_date_the_snapshot(trained, refresh, capsys):
    wrong = hours(0, 1)[:1].assign(t=9e9)
    pd.concat([hours(40, 41), wrong]).to_csv("wrong.csv")
    refresh(trained[0] / "served", "wrong.csv", "a")
    assert_scores("a", 41, trained[1])
    encoded = run_etl(**NEWS | {"train": write(0, 40), "valid": "wrong.csv"})
    assert encoded.json("past/newest/past.json")["period"] * HOUR == START + 41 * HOUR
    assert "far in the future" in capsys.readouterr().err


def test_a_damaged_snapshot_a_bad_row_and_a_users_folder_are_refused(trained, refresh):
    shutil.copytree(trained[0] / "served/export/model_repository", "copy")
    Path("bad.csv").write_text("y,t,user,item,tab\n1,soon,1,1,1\n")
    assert "line 2: column t holds" in refresh("copy", "bad.csv", "out", status=2)
    assert "holds other files" in refresh("copy", write(40, 41), trained[0] / "all", status=2)
    assert "holds other files" in refresh("copy", write(40, 41), "bad.csv", status=2)
    path = Path("copy/news_transform/1/transform/past/counters/0/folded.npy")
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert "folded.npy is damaged" in refresh("copy", write(40, 41), "out", status=2)
    assert not Path("out").exists()


def test_an_item_that_joins_the_side_table_later_is_known_after_a_refresh(cli):
    shop_logs(2000).to_csv("train.csv", index=False)
    items = pd.DataFrame({"item": range(25), "brand": np.arange(25) % 5})
    items.to_csv("items.csv", index=False)
    joins = [{"path": "items.csv", "key": "item", "take": "brand"}]
    data = SHOP | {"categorical": ["user", "brand"], "joins": joins}
    ctrflow.run(write_config(name="grows", data=data, models={"m": SMALL}), "out")
    asked = {"price": [3, 3], "user": ["u1", "u1"], "item": [2, 77]}
    known, unknown = ctrflow.load_model("out").predict(asked)
    pd.concat([items, pd.DataFrame({"item": [77], "brand": [2]})]).to_csv("items.csv", index=False)
    assert "data.joins.0 has gone from 25 to 26" in cli("refresh", "config.yaml")
    assert ctrflow.load_model("models:/grows@champion").predict(asked).tolist() == [known, known]
    assert known != unknown
    items[:3].to_csv("items.csv", index=False)
    assert "may be incomplete" in cli("refresh", "config.yaml", status=2)
