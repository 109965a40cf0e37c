"""Data that is read as the config says, but is probably not what was meant, is warned of."""

from pathlib import Path

import pandas as pd
import pytest

from support import run_etl_stage, write_config


def write(path, **columns):
    pd.DataFrame({"y": [0, 0, 1, 1] * 25} | {n: v * 50 for n, v in columns.items()}).to_csv(
        path, index=False
    )


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        (["1.5", "1.50"], "which differ, as versions do"),
        (["16.0", "NaN"], "list it in data.missing"),
        (["['a', 'b']", "[]"], "brackets are read as text"),
        (["a", "a\u00a0"], "no-break"),
        (['x \\"y\\"', "x"], "a backslash escapes nothing"),
        (["", ""], "training rows lack a value in c"),
        (["3.0", "3.5"], None),
    ],
)
def test_suspicious_categories(capsys, values, warning):
    write("train.csv", c=values)
    run_etl_stage(categorical="c")
    printed = capsys.readouterr().err
    assert warning in printed if warning else "warning" not in printed


@pytest.mark.parametrize(
    ("values", "missing", "warning"),
    [
        ([0.1] * 100, [], "task watch is 0.1 in every training row"),
        ([None] * 100, [], "no training row has a value for task watch"),
        ([-1, 900, *range(8)] * 10, [], "list them in data.missing"),
        ([-1, 900, *range(8)] * 10, ["-1"], None),
    ],
)
def test_suspicious_tasks(capsys, values, missing, warning):
    pd.DataFrame({"y": [0, 1] * 50, "c": "a", "ms": values}).to_csv("train.csv", index=False)
    tasks = {"watch": {"column": "ms", "task": "regression"}}
    run_etl_stage(categorical="c", tasks=tasks, missing=missing)
    printed = capsys.readouterr().err
    assert warning in printed if warning else "warning" not in printed


def test_held_out_files_that_are_saved_otherwise(capsys):
    write("train.csv", c=["1", "2"], x=[1, 2])
    write("valid.csv", c=["01", "02"], x=["inf", ""])
    run_etl_stage(categorical="c", dense="x", valid="valid.csv")
    printed = capsys.readouterr().err
    assert "100% of column c in data.valid is unknown" in printed
    assert "100% of column x in data.valid is missing" in printed


def test_a_join_that_finds_nothing(capsys):
    write("train.csv", item=["01", "02"])
    Path("items.csv").write_text("item,brand\n1,a\n2,b\n")
    data = {
        "categorical": "brand",
        "joins": [{"path": "items.csv", "key": "item", "take": "brand"}],
    }
    run_etl_stage(**data)
    assert "data.joins.0 finds nothing for 100%" in capsys.readouterr().err
    run_etl_stage(**data, integer="item")
    assert "warning" not in capsys.readouterr().err


def test_a_run_folder_and_a_readme_among_the_logs_are_not_logs(cli):
    Path("logs").mkdir()
    write("logs/a.csv", c=["a", "b"])
    Path("logs/README.txt").write_text("Exported daily.")
    config = write_config(data={"train": "logs", "label": "y", "categorical": "c"})
    cli("etl", config, "--out", "logs/run")
    assert "etl: up to date" in cli("etl", config, "--out", "logs/run")


def test_settings_that_would_surprise(cli):
    write("train.csv", c=["a", "b"])
    data = {"train": "train.csv", "label": "y", "categorical": "c", "columns": ["c", "y"]}
    printed = cli(
        "plan", write_config(data=data, models={"main": {}}), "--set=models.mian.epochs=2"
    )
    assert "wins over the order of data.columns" in printed
    assert "--set adds the model mian, beside main" in printed
