"""One value has one meaning, however it arrives."""

import datetime as dt
import json
import uuid
from contextlib import chdir
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import ctrflow
from ctrflow.serving.frame_scoring import FrameScorer
from ctrflow.transform.request import RequestTransform
from support import etl_error, run_etl, stage, write_config

ROWS, VALUES = 240, 6
NOON = dt.datetime(2026, 3, 13, 12)


def typed_values(rng):
    """Distinct values of each type. Each column also gets nulls."""
    numbers = [0, *(int(n) for n in rng.choice(np.arange(-99_999, 99_999, 7), 5, replace=False))]
    uuids = [uuid.UUID(bytes=rng.bytes(16), version=4) for _ in numbers]
    words = [f"w{n}é" for n in numbers]
    moments = [NOON + dt.timedelta(hours=12, milliseconds=250 * n) for n in numbers]
    lengths = [dt.timedelta(milliseconds=1500 * n) for n in numbers]
    lists = [[abs(n), at] for at, n in enumerate(numbers)]
    return {
        "flag": pa.array([True, False] * 3),
        "integer": pa.array(numbers),
        "whole_float": pa.array(map(float, numbers)),
        "small_float": pa.array([n / 10**9 for n in numbers]),
        "single": pa.array([0.5, -0.25, 1.125, 3, 0, 1024], pa.float32()),
        "whole_decimal": pa.array(map(Decimal, numbers), pa.decimal128(38, 9)),
        "decimal": pa.array([Decimal(n) / 8 for n in numbers], pa.decimal128(18, 6)),
        "text": pa.array(words),
        "coded": pa.array(words).dictionary_encode(),
        "uuid": pa.array([own.bytes for own in uuids], pa.binary(16)).cast(pa.uuid()),
        "date": pa.array([NOON.date() + dt.timedelta(n % 999) for n in numbers]),
        "moment": pa.array(moments, pa.timestamp("ms")),
        "zoned": pa.array(moments, pa.timestamp("ns", "Asia/Kolkata")),
        "clock": pa.array([own.time() for own in moments]),
        "duration": pa.array(lengths, pa.duration("ms")),
        "numbers": pa.array(lists, pa.list_(pa.float64())),
        "tags": pa.array([[word, "it's a tag"] for word in words]),
        "price": pa.array([Decimal(n) / 4 for n in numbers], pa.decimal128(38, 9)),
        "is_new": pa.array([True, False] * 3),
        "watched": pa.array(lengths, pa.duration("us")),
    }


def table_of(seed):
    rng = np.random.default_rng(seed)
    columns = {
        name: own.take(pa.array(rng.integers(VALUES, size=ROWS), mask=rng.random(ROWS) < 0.1))
        for name, own in typed_values(rng).items()
    }
    labels = pa.array(map(Decimal, rng.integers(2, size=ROWS).tolist()), pa.decimal128(38, 9))
    return pa.table(columns | {"y": labels})


LISTS, DENSE = ["numbers", "tags"], ["price", "is_new", "watched"]
SINGLE = [name for name in table_of(0).column_names if name not in (*LISTS, *DENSE, "y")]
DATA = {"categorical": SINGLE, "multi_valued": dict.fromkeys(LISTS, "|"), "dense": DENSE}


def changed(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def as_text(table, *names, text=str):
    """For the types that a writer refuses."""
    columns = {
        name: [v if v is None else text(v) for v in table[name].to_pylist()] for name in names
    }
    return changed(table, **columns)


def other_types(table):
    casts = {
        "integer": pa.decimal256(50, 20),
        "whole_float": pa.int32(),
        "single": pa.float64(),
        "whole_decimal": pa.int64(),
        "decimal": pa.float64(),
        "text": pa.string_view(),
        "coded": pa.large_string(),
        "uuid": pa.binary(16),
        "date": pa.timestamp("us"),
        "moment": pa.timestamp("ns"),
        "zoned": pa.timestamp("us", "UTC"),
        "clock": pa.time32("ms"),
        "duration": pa.duration("ns"),
        "numbers": pa.large_list(pa.decimal128(38, 9)),
        "watched": pa.duration("ms"),
        "y": pa.float32(),
    }
    return changed(table, **{name: table[name].cast(kind) for name, kind in casts.items()})


def rare_types(table):
    return changed(
        table,
        flag=table["flag"].cast(pa.int8()).cast(pa.bool8()),
        integer=pa.compute.run_end_encode(table["integer"]),
        decimal=table["decimal"].cast(pa.decimal64(18, 6)),
        text=table["text"].cast(pa.binary()).cast(pa.binary_view()),
        tags=pa.array(table["tags"].to_pylist(), pa.list_view(pa.string())),
    )


def in_pandas(table):
    return table.to_pandas().assign(uuid=table["uuid"].to_pylist())


def in_polars(table):
    frame = pl.from_arrow(changed(table, uuid=table["uuid"].cast(pa.binary(16))))
    words = pl.Enum(frame["text"].drop_nulls().unique().sort())
    return frame.with_columns(pl.col("integer").cast(pl.Int128), pl.col("text").cast(words))


def as_durations(table):
    return as_text(table, "duration", "watched", text=lambda own: str(pd.Timedelta(own)))


def for_csv(table):
    return as_text(as_text(as_durations(table), *LISTS, text=json.dumps), "uuid")


WRITERS = {
    "other.parquet": lambda t, path: pq.write_table(other_types(t), path),
    "pandas.csv": lambda t, path: in_pandas(t).to_csv(path, index=False),
    "pandas.jsonl": lambda t, path: (
        as_text(t, "uuid")
        .to_pandas()
        .to_json(path, orient="records", lines=True, date_format="iso")
    ),
    "polars.csv": lambda t, path: pl.from_arrow(for_csv(t)).write_csv(path),
    "polars.jsonl": lambda t, path: pl.from_arrow(as_text(t, "uuid")).write_ndjson(path),
    "arrow.csv": lambda t, path: csv.write_csv(for_csv(t), path),
}
FRAMES = {
    "arrow": lambda t: t,
    "other types": other_types,
    "rare types": rare_types,
    "pandas": in_pandas,
    "nullable pandas": lambda t: in_pandas(t).convert_dtypes(),
    "pandas on Arrow": lambda t: t.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": in_polars,
    "records": pa.Table.to_pylist,
    "pandas from its CSV": lambda t: pd.read_csv(written(t, "pandas.csv")),
}


def written(table, path):
    WRITERS[path](table, path)
    return path


@pytest.mark.parametrize("seed", range(2))
def test_each_writers_file_gives_the_same_ids(seed):
    pq.write_table(table := table_of(seed), "train.parquet")
    due = run_etl(train="train.parquet", **DATA)
    for name in SINGLE:
        assert len(due.vocabulary(name)) == len(set(table[name].to_pylist()) - {None}), name
    for path in WRITERS:
        encoded = run_etl(train=written(table, path), **DATA)
        for name in (*SINGLE, *LISTS):
            assert encoded.vocabulary(name) == due.vocabulary(name), (path, name)
        encoded.assert_same_as(due)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On pandas' CSV. The scores are evaluation's, of the same rows as Parquet."""
    with chdir(folder := tmp_path_factory.mktemp("values")):
        pq.write_table(table := table_of(7), "valid.parquet")
        data = DATA | {
            "train": written(table, "pandas.csv"),
            "valid": "valid.parquet",
            "label": "y",
        }
        models = {"m": {"architecture": "logistic", "steps": 30, "batch_size": 32}}
        config = write_config(name="values", data=data, etl={"min_count": 1}, models=models)
        for name in ("etl", "train", "evaluate", "select", "export"):
            stage(name, config, "--out", "out")
    scores = pd.read_parquet(folder / "out/evaluate/m/valid_scores.parquet")
    due = scores.sort_values("__row__")["score"].to_numpy()
    assert np.ptp(due) > 1e-3
    return folder / "out", table, due


@pytest.mark.parametrize("kind", FRAMES)
def test_each_frame_gives_the_same_scores(trained, kind):
    out, table, due = trained
    model, frame = ctrflow.load_model(out), FRAMES[kind](table)
    np.testing.assert_allclose(model.predict(frame), due, atol=1e-6)
    ranked = model.rank({}, frame)
    np.testing.assert_allclose(ranked.scores, np.sort(due)[::-1], atol=1e-6)
    if kind.startswith("pandas"):
        in_mlflow = FrameScorer(out / "export/model_repository")
        np.testing.assert_allclose(in_mlflow.predict(frame), due, atol=1e-6)


@pytest.mark.parametrize("path", WRITERS)
def test_each_file_gives_the_same_scores(trained, path):
    out, table, due = trained
    stage("predict", out, written(table, path), "-o", "scores.csv")
    np.testing.assert_allclose(pd.read_csv("scores.csv")["score"], due, atol=1e-6)
    if path.endswith(".csv"):  # its cells as they stand, through the transform that Triton runs
        cells = pd.read_csv(path, dtype=str, keep_default_na=False)
        scores = FrameScorer(out / "export/model_repository").predict(cells)
        np.testing.assert_allclose(scores, due, atol=1e-6)


SPELLINGS = {
    "17": ["17.0", "17.000000000", "1.7E+1", "1.7e1"],
    "0": ["0E-9", "-0.0", "0.00"],
    "10000000": ["1.0E7", "1e+07"],
    "0.00001": ["1e-05", "1E-5", "0.000010"],
    "-1.5": ["-1.500"],
    "true": ["True", "TRUE"],
    "0f8fad5b-d9cb-469f-a165-70867728950e": ["0F8FAD5B-D9CB-469F-A165-70867728950E"],
    "2026-03-13": ["2026-03-13T00:00:00.000Z", "2026-03-12 16:00:00.000 -0800"],
    "2026-03-13 05:00:00.5": ["2026-03-13T06:00:00.500+01:00", "2026-03-13 05:00:00.50 UTC"],
    "1 days 00:00:05": ["PT86405S", "P1DT0H0M5S", "1 day, 0:00:05"],
}
OWN = ["7", "007", "+7", "007.0", "1.1", "1.10", "12e45678", "0e123456", "1e5", "NaN", "Red", "red"]
OWN += ["P", "PT", "[1]", "2026-13-45T00:00", "0F8FAD5B", "1.0.0"]


def write_column(cells, path="train.csv", **others):
    rows = pd.DataFrame({"x": list(cells) * 10})
    rows.assign(y=rows.index % 2, **others).to_csv(path, index=False)


def test_spellings_of_a_value_are_joined_and_other_text_is_not():
    meanings = {own: text for text, others in SPELLINGS.items() for own in (text, *others)}
    meanings |= dict(zip(OWN, OWN, strict=True))
    write_column(meanings)
    encoded = run_etl(categorical=["x"])
    assert sorted(vocabulary := encoded.vocabulary("x")) == sorted([*SPELLINGS, *OWN])
    transform = RequestTransform(encoded.folder / "transform")
    (ids,) = transform({"x": [own.encode() for own in meanings]}).values()
    assert [vocabulary[own - 3] for own in ids.ravel()] == list(meanings.values())


def test_long_decimal_ids_in_json_keep_their_digits():
    ids = ["123456789012345678", "123456789012345679"]
    Path("train.csv").write_text("".join(f'{{"y": 1, "x": {own}.000000000}}\n' for own in ids))
    assert run_etl(categorical="x", valid="train.csv").vocabulary("x") == ids


def test_printed_lists_are_lists():
    cells = ["['a b', \"it's\"]", '["\\u00e9", null]', "[1. 2.]", "{c,d}", "1.0|True", "[deleted]"]
    write_column([*cells, "[x]|[y]", "[np.int64(2), Decimal('0E-9')]", "[]"])
    items = ["a b", "it's", "é", "1", "2", "c", "d", "true", "[deleted]", "[x]", "[y]", "0"]
    assert sorted(run_etl(multi_valued={"x": "|"}).vocabulary("x")) == sorted(items)


def test_keys_markers_and_labels_in_another_spelling():
    write_column(["17.0", "0.0", "-1.0"], kept=["True", "False"] * 15)
    keys = pa.array([Decimal(17), Decimal(0)], pa.decimal128(38, 9))
    pq.write_table(pa.table({"x": keys, "side": [True, False]}), "side.parquet")
    encoded = run_etl(
        label={"column": "kept", "positive": "true"},
        categorical=["x", "side"],
        missing=["-1"],
        joins=[{"path": "side.parquet", "key": "x", "take": ["side"]}],
    )
    assert sorted(encoded.vocabulary("x")) == ["0", "17"]
    assert sorted(encoded.vocabulary("side")) == ["false", "true"]
    assert set(encoded.rows("train")["kept"]) == {0, 1}


@pytest.mark.parametrize(
    "amounts",
    [
        {"$3.20": 3.2, "-$3": -3, "$-4": -4, "($5.00)": -5, "$1,200": 1200, "7": 7},
        {"€3,20": 3.2, "1.200,50 €": 1200.5, "€4.5": 4.5},
        {"£1,200.50": 1200.5, "£.5": 0.5},
        {"True": 1, "FALSE": 0},
    ],
)
def test_money_and_booleans_are_numbers(amounts):
    write_column(amounts)
    write_column(amounts.values(), "plain.csv")
    run_etl(dense=["x"]).assert_same_as(run_etl(train="plain.csv", dense=["x"]))


def test_money_is_never_guessed():
    write_column(["$3", "€3"])
    assert 'line 3: column x holds "€3", which is not in $' in etl_error(dense=["x"])
    write_column(["€1.200"])
    assert "check data.decimal" in etl_error(dense=["x"])
    Path("train.csv").unlink()
    write_column(["$3"], "a.csv")
    write_column(["€3"], "b.csv")
    assert "Convert it to one currency" in etl_error(train="*.csv", dense=["x"])


def test_a_decimal_with_two_places_is_the_same_in_json():
    """Spark writes it as a bare number."""
    texts = ["1.50", "-0.10", "2.00", "0.25"]
    own = pa.array(map(Decimal, texts), pa.decimal128(10, 2))
    lists = [[value] for value in own.to_pylist()]
    pq.write_table(pa.table({"y": [0, 1] * 2, "c": own, "x": own, "l": lists}), "train.parquet")
    lines = (f'{{"y":{at % 2},"c":{t},"x":{t},"l":[{t}]}}\n' for at, t in enumerate(texts))
    Path("train.jsonl").write_text("".join(lines))
    data = {"categorical": ["c"], "dense": ["x"], "multi_valued": {"l": "|"}}
    parquet, jsonl = (
        run_etl(train=name, valid=name, **data) for name in ("train.parquet", "train.jsonl")
    )
    for name in ("c", "l"):
        assert sorted(jsonl.vocabulary(name)) == ["-0.10", "0.25", "1.50", "2"]
    assert jsonl.rows("valid") == parquet.rows("valid")
