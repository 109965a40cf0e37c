"""Dated input, the data check, retention and `doctor`."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import ctrflow
from support import DAILY, SHOP, SMALL, day, write_config, write_days

MODELS = {"m": SMALL | {"learning_rate": 0.1}}


def read_days(cli, date, *settings):
    cli("plan", "config.yaml", "--out=out", f"--date={date}", *(f"--set={s}" for s in settings))
    inputs = json.loads(Path("out/plan.json").read_text())["inputs"]
    return [
        [int(f["source"]["path"][-6:-4]) for f in inputs[split]] for split in ("train", "valid")
    ]


def test_the_window_follows_the_date_the_delay_and_the_exclusions(cli):
    write_days(range(2, 10), rows=20)
    write_config(data=DAILY, daily={"train_days": 3})
    assert read_days(cli, day(10)) == [[6, 7, 8], [9]]
    assert read_days(cli, day(10), "daily.delay_days=3") == [[4, 5, 6], [7]]
    assert read_days(cli, day(10), f"daily.exclude=[{day(6)}, {day(9)}]") == [[5, 7], [8]]
    assert read_days(cli, day(5)) == [[2, 3], [4]], "the logs may begin within the window"
    assert read_days(cli, day(6), f"data.valid=logs/{day(9)}.csv") == [[3, 4, 5], [9]]
    assert read_days(cli, day(6), "data.train=logs/{date:%Y-%m-%d}.*") == [[2, 3, 4], [5]]

    plan = ["plan", "config.yaml"]
    assert "this run has no date" in cli(*plan, "--set=data.train=none/{date}.csv", status=2)
    assert "is not a date" in cli(*plan, "--date=2026-02-30", status=2)
    assert f"{day(10)} is not complete" in cli(*plan, f"--date={day(11)}", status=2)
    monthly = "--set=data.train=logs/{date:%Y-%m}-*"
    assert "tells days apart" in cli(*plan, f"--date={day(9)}", monthly, status=2)
    Path(f"logs/{day(7)}.csv").write_text("y,price,user,item\n")
    assert f"{day(7)} have no rows" in cli("etl", *plan[1:], f"--date={day(10)}", status=2)
    Path(f"logs/{day(7)}.csv").unlink()
    assert f"add {day(7)} to daily.exclude" in cli(*plan, f"--date={day(10)}", status=2)


def test_without_a_date_a_run_ends_with_the_newest_logs_and_tests_after_validating(cli):
    def planned(*flags):
        cli("plan", "config.yaml", "--out=out", *flags)
        inputs = json.loads(Path("out/plan.json").read_text())["inputs"]
        return [[int(f["source"]["path"][-6:-4]) for f in files] for files in inputs.values()]

    write_days(range(2, 9), rows=20)
    write_config(data=DAILY | {"test": DAILY["train"]}, daily={"train_days": 3, "test_days": 2})
    assert planned() == [[3, 4, 5], [6], [7, 8]]
    write_days([9], rows=20)
    assert planned() == [[4, 5, 6], [7], [8, 9]]
    assert planned(f"--date={day(8)}") == [[2, 3, 4], [5], [6, 7]]
    assert planned(f"--set=daily.exclude={day(8)}") == [[3, 4, 5], [6], [7, 9]]
    Path(f"{day(8)}.done").touch()
    assert "date is " + day(9) in cli(
        "plan", "config.yaml", "--set=daily.marker=./{date}.done", status=2
    )
    assert "needs {date} in data.test" in cli("plan", "config.yaml", "--set=data.test=", status=2)


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_days([1, 2, 3, 4])
        write_config(name="checked", data=DAILY, models=MODELS, daily={"date": day(4)})
        assert ctrflow.run("config.yaml").outcome == "promoted"
    return folder


@pytest.mark.parametrize(
    ("damage", "status", "message"),
    [
        (lambda logs: logs, 0, "data check: 0 warning(s)"),
        (lambda logs: logs[:1800], 0, "it has 1,800 rows, against 3,000 (checks.rows.warn is 1.5)"),
        (lambda logs: pd.concat([logs] * 4), 2, "it has 12,000 rows"),
        (lambda logs: logs.assign(y=logs.y * (logs.index % 3 == 0)), 2, "the click rate is 1"),
        (lambda logs: logs.assign(price=None), 2, "100% of column price is missing, against 0%"),
        (lambda logs: logs.assign(user=logs.user + 100), 2, "100% of column user is unknown"),
        (lambda logs: logs.assign(price=logs.price * 100), 0, "column price have shifted"),
    ],
)
def test_the_data_check_warns_or_stops_before_training(cli, champion, damage, status, message):
    shutil.copytree(champion, ".", dirs_exist_ok=True)
    damage(pd.read_csv(f"logs/{day(4)}.csv")).to_csv(f"logs/{day(4)}.csv", index=False)
    run = ["config.yaml", f"--date={day(5)}"]
    assert message in cli("etl", *run, status=status)
    if status:
        assert f"  {day(4)}: " in cli("train", *run, status=2)
        assert not Path(f"runs/checked/{day(5)}/train").exists()
        names = ("rows", "label_rate", "missing_rate", "unknown_rate")
        assert "warning: " in cli("etl", *run, *(f"--set=checks.{n}.stop=null" for n in names))


def test_a_backfill_never_replaces_a_newer_champion(champion):
    shutil.copytree(champion, ".", dirs_exist_ok=True)
    result = ctrflow.run(
        "config.yaml", None, {"daily.date": day(3), "promotion.against_champion": False}
    )
    assert (result.outcome, result.out[-10:]) == ("rejected", day(3))
    assert "An older model never replaces a newer" in result.reasons[0]


def test_retention_spares_what_an_alias_a_rollback_or_the_user_needs(cli, mlflow_client):
    write_days(range(1, 7), rows=1500)
    daily, lenient = {"train_days": 1, "keep_runs": 1}, {"against_champion": False}
    model = {"architecture": "logistic", "checkpoint_every_steps": 50}
    write_config(name="kept", data=DAILY, models={"m": model}, daily=daily, promotion=lenient)
    cli("plan", "config.yaml", f"--date={day(3)}", "--set=name=other", "--out=runs/kept/other")
    cli("run", "config.yaml", f"--date={day(3)}")
    Path(f"runs/kept/{day(3)}/etl/notes.txt").write_text("mine")
    for number in (4, 5):
        cli("run", "config.yaml", f"--date={day(number)}")
    for number in (6, 7):
        cli("etl", "config.yaml", f"--date={day(number)}")
    mlflow_client.set_model_version_tag("kept", 3, "ctrflow.promoted_at", "2020-01-01T00:00+00:00")
    aging = "--set=daily.max_champion_age_days=3"
    assert "version 3, is 2" in cli("tidy", "config.yaml", f"--date={day(7)}", aging)
    folders = sorted(path.name for path in Path("runs/kept").iterdir())
    assert folders == [day(3), day(4), day(5), day(7), "other"]
    assert [path.name for path in Path("runs/kept", day(3)).rglob("*")] == ["etl", "notes.txt"]
    assert "Version 1 is the champion" in cli("rollback", "config.yaml", "--to=1")


def test_doctor_gives_a_remedy_for_each_problem(cli, monkeypatch):
    write_days([1], rows=20)
    monkeypatch.delenv("AIRFLOW_HOME")
    monkeypatch.setenv("CTRFLOW_HOME", "home")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    data, other = SHOP | {"train": f"logs/{day(1)}.csv"}, {"cpu": {"python": sys.executable}}
    write_config(data=data, models={"m": {"pool": "cpu"}}, pools=other)
    assert f"ok       model m: with {sys.executable}, torch trains" in cli("doctor", "config.yaml")
    assert sorted(path.name for path in Path().iterdir()) == ["config.yaml", "logs"]

    models = {"a": {"pool": "gpu"}, "b": {"pool": "cpu"}, "c": {"pool": "far"}}
    pools = {"cpu": {"python": "/nowhere/python"}, "far": {"queue": "far"}}
    write_config(data=data | {"dense": ["cost"]}, models=models, pools=pools)
    output = cli("doctor", "config.yaml", "--out=config.yaml/run", status=2)
    for line in (
        "PROBLEM  model a: It is in the pool gpu, and torch finds no GPU. Install",
        "PROBLEM  model b: /nowhere/python cannot be run",
        "ok       model c: not checked",
        "has no column cost",
        "PROBLEM  run folder",
        "Set tracking.uri or MLFLOW_TRACKING_URI to a server",
        "5 problem(s)",
    ):
        assert line in output
