"""Dense, multi-valued and derived columns, each against pandas or a worked example."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import etl_error, run_etl


def decoded(encoded, column):
    values = [None, None, "unknown", *encoded.vocabulary(column)]
    return [
        [values[id_] for id_ in cell] if isinstance(cell, list) else values[cell]
        for cell in encoded.rows("valid")[column]
    ]


def test_dense_statistics_come_from_the_training_rows_alone():
    raw = pd.Series(np.random.default_rng(0).integers(-5, 5000, 900)).mask(lambda x: x % 7 == 0)
    pd.DataFrame({"y": 1, "x": raw}).to_csv("train.csv", index=False)
    valid = run_etl({"dense": {"min": 0}, "partition_size": 700}, dense="x").rows("valid")
    logged = np.log1p(raw.fillna(0).clip(0))
    training = logged.drop(valid["__row__"])
    expected = (logged[valid["__row__"]] - training.mean()) / training.std()
    np.testing.assert_allclose(valid["x"], expected, atol=1e-6)


@pytest.mark.parametrize("log", [True, False])
def test_dense_output_is_always_finite(log):
    cells = ["-3", "-1", "0", "", "inf", "NaN", "1e300", "3e38"]
    Path("train.csv").write_text("y,x,same,none\n" + "".join(f"1,{c},0.1,\n" for c in cells))
    rows = run_etl({"dense": {"log": log}}, dense=["x", "same", "none"], valid="train.csv").rows(
        "valid"
    )
    assert np.isfinite(rows["x"]).all()
    np.testing.assert_allclose(rows["same"] + rows["none"], 0, atol=1e-6)


def test_fill_clip_and_signed_log():
    Path("train.csv").write_text("y,a,b\n1,-9,-9\n1,,\n1,99,99\n")
    options = {
        "dense": {"standardize": False},
        "columns": {"b": {"fill": 4, "max": 10, "log": False}},
    }
    rows = run_etl(options, dense=["a", "b"], valid="train.csv").rows("valid")
    np.testing.assert_allclose(rows["a"], [-np.log(10), 0, np.log(100)], rtol=1e-6)
    assert rows["b"] == [-9, 4, 10]


def test_quantile_bins_hold_equal_shares():
    x = [*np.random.default_rng(0).permutation(1000) ** 2, None]
    pd.DataFrame({"y": 1, "x": x, "flag": [0] * 5 + [1] * 996}).to_csv("train.csv", index=False)
    encoded = run_etl({"dense": {"bins": 4}}, dense=["x", "flag"], valid="train.csv")
    assert encoded.rows("valid")["x_bin"] == [*(pd.qcut(x[:-1], 4, labels=False) + 3), 1]
    assert encoded.rows("valid")["flag_bin"] == [3] * 5 + [4] * 996
    assert encoded.json("model_size.json") == {"x_bin": 6, "flag_bin": 4}


@pytest.mark.parametrize("form", ["text", "parquet", "json"])
def test_multi_valued_columns(form):
    frame = pd.DataFrame({"y": 1, "tags": [["b", "a"], [], None, ["a", "", " é "]]})
    if form == "text":
        frame.assign(tags=frame["tags"].str.join("|")).to_csv("train.csv", index=False)
    elif form == "parquet":
        frame.to_parquet("train.csv")
    else:
        frame.to_json("train.csv", orient="records", lines=True)
    encoded = run_etl(multi_valued={"tags": "|"}, valid="train.csv")
    assert decoded(encoded, "tags") == [["b", "a"], [None], [None], ["a", "é"]]
    assert encoded.counts("tags") == [2, 1, 1]


def test_a_list_item_that_holds_the_separator_is_refused():
    pd.DataFrame({"y": 1, "tags": [["a"], ["b|c"]]}).to_parquet("train.csv")
    assert "row 2: column tags" in etl_error(multi_valued={"tags": "|"})
    assert "Name it in data.multi_valued" in etl_error(categorical="tags")


def test_a_cross_tells_every_pair_apart():
    Path("train.csv").write_text("y,a,b\n1,x,yz\n1,xy,z\n1,x,yz\n1,x,\n")
    encoded = run_etl(crosses={"ab": ["a", "b"]}, valid="train.csv")
    assert encoded.rows("valid")["ab"] == [3, 4, 3, 1]


MOMENTS = pd.to_datetime(
    np.random.default_rng(1).integers(10**9, 2 * 10**9, 40), unit="s", utc=True
)


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("iso", MOMENTS.strftime("%Y-%m-%d %H:%M:%S")),
        ("iso", [moment.isoformat() for moment in MOMENTS.tz_convert("Asia/Kolkata")]),
        ("iso", MOMENTS.tz_convert("America/New_York")),
        ("unix", [int(moment.timestamp()) for moment in MOMENTS]),
        ("unix_ms", [moment.timestamp() * 1000 for moment in MOMENTS]),
        ("%y%m%d%H", MOMENTS.strftime("%y%m%d%H")),
    ],
)
def test_hour_and_weekday(pattern, values):
    pd.DataFrame({"y": 1, "t": values}).to_parquet("train.csv")
    encoded = run_etl(time={"column": "t", "format": pattern}, valid="train.csv")
    assert decoded(encoded, "t_hour") == list(map(str, MOMENTS.hour))
    assert decoded(encoded, "t_weekday") == list(map(str, MOMENTS.day_of_week))


@pytest.mark.parametrize("pattern", ["iso", "unix"])
def test_a_time_in_another_form_is_refused(pattern):
    Path("train.csv").write_text("y,t\n1,1700000000000\n")
    assert "check data.time.format" in etl_error(time={"column": "t", "format": pattern})


def test_left_joins_in_the_layout_of_movielens_1m():
    Path("train.csv").write_text("y,movie\n1,2\n1,9\n0,1\n1,\n")
    movies = '1::Misérables, "Les"::Drama|War::1995::7\n2::Up::Comedy::2009::8\n'
    Path("movies.dat").write_text(movies, encoding="latin-1")
    Path("studios.csv").write_text("studio,country\n8,US\n")
    columns = ["movie", "title", "genres", "year", "studio"]
    encoded = run_etl(
        {"dense": {"log": False, "standardize": False}},
        valid="train.csv",
        dense="year",
        categorical=["title", "country"],
        multi_valued={"genres": "|"},
        joins=[
            {"path": "movies.dat", "columns": columns, "key": "movie", "take": columns[1:]},
            {"path": "studios.csv", "key": "studio", "take": "country"},
        ],
    )
    assert decoded(encoded, "title") == ["Up", None, 'Misérables, "Les"', None]
    assert decoded(encoded, "genres") == [["Comedy"], [None], ["Drama", "War"], [None]]
    assert decoded(encoded, "country") == ["US", None, None, None]
    assert encoded.rows("valid")["year"] == [2009, 0, 1995, 0]


def test_a_side_table_with_a_repeated_key_is_refused():
    Path("train.csv").write_text("y,k\n1,2\n")
    Path("side.csv").write_text("k,v\n2,a\n3,b\n2,c\n")
    joins = [{"path": "side.csv", "key": "k", "take": "v"}]
    assert 'side.csv: column k holds "2" more than once' in etl_error(categorical="v", joins=joins)


def test_the_profile_matches_pandas():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers([2, 50, 9000, 9000, 700], size=(20_000, 5)))
    frame.columns = ["y", "few", "many", "id", "hashed"]
    frame = frame.astype("Int64").mask((random.random(frame.shape) < 0.2) & (frame.columns != "y"))
    frame.to_csv("train.csv", index=False)
    etl = {"partition_size": 30_000, "columns": {"hashed": {"hash_only": True, "buckets": 9}}}
    encoded = run_etl(etl, dense=["few", "many"], categorical=["id", "hashed"])
    profile, held_out = encoded.json("profile.json"), frame.loc[encoded.rows("valid")["__row__"]]
    training = frame.drop(held_out.index)
    distinct = training.drop(columns="y").nunique().to_dict()
    assert profile["distinct_values"] == distinct | {"many": pytest.approx(distinct["many"], 0.1)}
    for split, rows in (("train", training), ("valid", held_out)):
        own = profile["splits"][split]
        assert (own["rows"], own["label_rate"]) == (len(rows), rows["y"].mean())
        for name, column in own["columns"].items():
            assert column["missing_rate"] == rows[name].isna().mean()
        unknown = rows["id"].notna() & ~rows["id"].isin(training["id"])
        assert own["columns"]["id"]["unknown_rate"] == unknown.mean()
