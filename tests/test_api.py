"""A dict as the config, and data frames in place of files."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ctrflow
from support import SHOP, SMALL, Encoded, shop_logs, write_config

DATA = SHOP | {"categorical": ["user", "item", "brand"], "multi_valued": {"tags": "|"}}


def logs(rows, seed=0):
    frame = shop_logs(rows, seed)
    return frame.assign(
        item=frame["item"].where(frame.index % 9 > 0),  # so pandas has its ids as floats
        tags=[["a", "b"][: row % 3] for row in range(rows)],
    )


def brands():
    return pd.DataFrame({"item": range(20), "brand": ["x", "ÿ", None, "z"] * 5})


def config(name, train, valid, side):
    joins = [{"path": side, "key": "item", "take": ["brand"]}]
    data = DATA | {"train": train, "valid": valid, "joins": joins}
    return {"name": name, "data": data, "models": {"m": SMALL}}


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, frame in {"train": logs(1500), "valid": logs(500, 1), "side": brands()}.items():
        frame = frame.astype({"item": "Int64"})
        if "tags" in frame:
            frame["tags"] = frame["tags"].str.join("|")
        frame.to_csv(folder / f"{name}.csv", index=False)
    settings = config("files", "train.csv", "valid.csv", "side.csv")
    return ctrflow.run(write_config(folder / "c.yaml", **settings), folder / "out")


@pytest.fixture
def etl_alone(monkeypatch):
    """`run`, for the tests that need no model."""
    from ctrflow import pipeline

    class Stop(Exception):
        pass

    def stop(*_):
        raise Stop

    monkeypatch.setattr(pipeline, "train", stop)

    def run(settings, overrides=()):
        with pytest.raises(Stop):
            ctrflow.run(settings, "out", overrides)
        return Encoded("out/etl")

    return run


def test_frames_score_as_files_do_and_a_rerun_skips_the_stages(from_files, capsys, cli):
    train = logs(1500)
    settings = config("frames", train, logs(500, 1), brands().set_index("item"))
    before = copy.deepcopy(settings)
    result = ctrflow.run(settings, Path("out"))
    assert result.metrics == from_files.metrics
    ours, theirs = (
        ctrflow.load_model(run.out).predict(logs(50, 2)) for run in (result, from_files)
    )
    np.testing.assert_array_equal(ours, theirs)
    assert settings["data"]["train"] is train
    assert repr(settings) == repr(before)
    pd.testing.assert_frame_equal(train, before["data"]["train"])

    capsys.readouterr()
    before["data"]["train"] = pd.concat([train[:700], train[700:]])
    assert ctrflow.run(before, "out") == result
    for said in (capsys.readouterr().err, cli("run", "out/config.yaml", "--out=out")):
        assert "etl: up to date" in said
        assert "train m: up to date" in said


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
def test_other_frames_in_overrides(convert, from_files, etl_alone):
    train = logs(1500)
    frames = {
        "data.train": (convert(train[:600]), convert(train[600:])),
        "data.joins.0.path": convert(brands()),
    }
    path = write_config(**config("others", "absent.csv", "absent.csv", "absent.csv"))
    encoded = etl_alone(ctrflow.load_config(path, frames), {"data.valid": convert(logs(500, 1))})
    encoded.assert_same_as(Encoded(f"{from_files.out}/etl"), tolerance=0)


def test_a_changed_frame_is_encoded_again(etl_alone):
    test = shop_logs(5)
    settings = {"name": "changed", "data": SHOP | {"train": shop_logs(300), "test": test}}
    assert etl_alone(settings).rows("raw/test")["user"] == list(test["user"])
    test.loc[3, "user"] = "u77"
    assert etl_alone(settings).rows("raw/test")["user"] == list(test["user"])


def test_awkward_cells(etl_alone):
    deep, circular = [], []
    for _ in range(100_000):
        deep = [deep]
    circular.append(circular)
    users = ["007", 7, pd.NA, b"caf\xe9", deep, circular, {"k": 1}, "z" * 70_000, 1 << 70]
    tags = [["a", "b"], "b|c", None, ("a",), [], [], [], [], np.array(["c", "d"])]
    columns = {"user": users, "tags": tags, "unused": [deep, *[object()] * 8], 5: [1j] * 9}
    frame = pd.DataFrame({name: pd.Series(own, dtype=object) for name, own in columns.items()})
    frame["y"] = np.arange(9) % 2
    data = {"train": frame, "valid": frame, "label": "y", "categorical": "user"}
    settings = {"name": "awkward", "data": data | {"multi_valued": {"tags": "|"}}}
    with pytest.raises(ctrflow.UserError, match=r"row 5: column user holds .* not a single value"):
        ctrflow.run(settings, "out")
    encoded = etl_alone(settings, {"data.bad_rows": "skip", "data.max_bad_share": 0.5})
    raw = encoded.rows("raw/valid")
    assert raw["user"] == ["007", "7", None, "café", str(1 << 70)]
    assert raw["tags"] == ["a|b", "b|c", None, "a", "c|d"]


def test_predict_refuses_nested_and_long_cells(from_files):
    model, rows = ctrflow.load_model(from_files.out), logs(2).to_dict("list")
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for cells, message in (
        ({"tags": [["a"], deep]}, r"row 2: column tags holds .* not a single value"),
        ({"user": ["u1", "z" * 70_000]}, "row 2: column user holds a value of 70,000 bytes"),
        ({"user": pa.array([{"k": 1}] * 2)}, "column user has the type"),
    ):
        with pytest.raises(ctrflow.UserError, match=message):
            model.predict(rows | cells)
    np.testing.assert_array_equal(model.predict(logs(9).to_dict()), model.predict(logs(9)))


def test_python_values_mean_what_yaml_would(tmp_path):
    frame = shop_logs(5)
    data = {
        "train": Path("train.csv"),
        "valid": (Path("a.csv"), "b.csv"),
        "label": frame.columns.to_numpy(str)[0],
        "dense": np.array(["price"]),
        "categorical": frame.columns[2:4],
    }
    model = {"top_mlp": np.array([8, 4]), "learning_rate": np.float32(0.1), "batch_norm": np.True_}
    loaded = ctrflow.load_config(
        {"name": "a", "seed": np.int64(3), "data": data, "models": {"m": model}}
    )
    path = write_config(
        name="a",
        seed=3,
        data=SHOP | {"valid": ["a.csv", "b.csv"]},
        models={"m": {"top_mlp": [8, 4], "learning_rate": 0.1, "batch_norm": True}},
    )
    assert json.dumps(loaded.model_dump()) == json.dumps(ctrflow.load_config(path).model_dump())
    assert loaded.data.train == [str(tmp_path / "train.csv")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": shop_logs(3)}, "The config is a DataFrame"),
        ({"config": None}, "The config is a NoneType"),
        ({"out": 5}, "out has the type int. Give a path"),
        ({"overrides": "seed=1"}, "overrides is"),
        ({"overrides": [("seed", 1)]}, "overrides is"),
        ({"overrides": {1: 2}}, "overrides is"),
        ({"overrides": {"data.train": pl.LazyFrame()}}, "data.train: a LazyFrame .* Give a path"),
        ({"overrides": {"data.label": shop_logs(3)}}, "data.label: a DataFrame cannot"),
        ({"overrides": {"data.dense": {"price"}}}, "data.dense: a set cannot"),
        ({"overrides": {"data.train": np.eye(2)}}, "data.train.0 is"),
        ({"overrides": {"data.train": pd.DataFrame({"y": [1]})}}, "data.train has no column price"),
    ],
)
def test_a_wrong_type_is_explained(arguments, message):
    with pytest.raises(ctrflow.UserError, match=message):
        ctrflow.run(**{"config": write_config(data=SHOP)} | arguments)
