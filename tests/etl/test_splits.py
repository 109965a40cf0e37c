"""Which rows go where, and in what order."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from support import SHOP, etl_error, run_etl, shop_logs

PLAIN = {"dense": {"log": False, "standardize": False}}


def numbered(rows, **columns):
    frame = pd.DataFrame({"y": np.arange(rows) % 2, "n": np.arange(rows), **columns})
    frame.to_csv("train.csv", index=False)
    return frame


def test_a_random_split_uses_each_row_once_and_follows_the_seed():
    numbered(5000, c=np.arange(5000))
    arguments = {"dense": "n", "categorical": "c", "split": {"valid": 0.2, "test": 0.1}}
    encoded = run_etl(PLAIN, **arguments)
    train, valid, test = (encoded.rows(split) for split in ("train", "valid", "test"))
    assert sorted(train["n"] + valid["n"] + test["n"]) == list(range(5000))
    assert abs(len(valid["n"]) - 1000) < 90
    assert abs(len(test["n"]) - 500) < 70
    assert valid["n"] == valid["__row__"] == encoded.rows("raw/valid")["n"]
    assert set(valid["c"] + test["c"]) == {2}, "the vocabulary saw held-out rows"
    assert run_etl(PLAIN, seed=1, **arguments).rows("valid")["n"] != valid["n"]


def test_a_split_by_time_holds_out_the_newest_moments_whole():
    day = np.random.default_rng(0).integers(20, size=3000)
    numbered(3000, day=day, t=day * 86400)
    time = {"column": "t", "format": "unix", "features": []}
    split = {"by": "time", "valid": 0.2, "test": 0.1}
    encoded = run_etl(PLAIN | {"partition_size": 4000}, dense="day", time=time, split=split)
    days = [set(encoded.rows(name)["day"]) for name in ("train", "valid", "test")]
    assert days == [set(range(14)), set(range(14, 18)), {18, 19}]
    assert list(encoded.json("transform/transform.json")["inputs"]) == ["day"]
    numbered(10, t=5)
    assert "only 1 distinct" in etl_error(dense="n", time=time, split=split)


def test_the_shuffle_mixes_files_that_are_sorted_by_label():
    for label in (0, 1):
        pd.DataFrame({"y": label, "n": range(10_000)}).to_csv(f"{label}.csv", index=False)
    encoded = run_etl(PLAIN | {"partition_size": 9000}, train="[01].csv", dense="n")
    assert len(list((encoded.folder / "train").iterdir())) > 5
    train = encoded.table("train").to_pandas()
    windows = train.groupby(np.arange(len(train)) * 20 // len(train)).mean()
    assert (abs(windows["y"] - 0.5) < 0.06).all()
    assert (abs(windows["n"] - 5000) < 400).all()


def test_downsampling_drops_only_training_non_clicks():
    numbered(8000)
    whole = run_etl(PLAIN, dense="n")
    sampled = run_etl(PLAIN, dense="n", downsample={"keep_negatives": 0.25})
    assert sampled.rows("valid") == whole.rows("valid")
    before, after = (np.bincount(np.int64(run.rows("train")["y"])) for run in (whole, sampled))
    assert after[1] == before[1]
    assert abs(after[0] / before[0] - 0.25) < 0.03


def test_rows_sampled_upstream_are_weighted_where_they_are_held_out():
    numbered(200, w=3)
    sampling = {"keep_negatives": 0.1, "already_done": ["train"]}
    encoded = run_etl(dense="n", weight="w", downsample=sampling, test="train.csv")
    weights = {
        split: set(zip(encoded.rows(split)["y"], encoded.rows(split)["__weight__"], strict=True))
        for split in ("train", "valid", "test")
    }
    assert weights == {
        "train": {(0, 3), (1, 3)},
        "valid": {(0, 30), (1, 3)},
        "test": {(0, 3), (1, 3)},
    }
    assert len(encoded.table("train")) + len(encoded.table("valid")) == 200


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(sep="\t").encode())),
    "json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=13),
}
CELLS = st.sampled_from([None, "a", "b", "é", "007", "7", "x,y", 'q"', "two\nlines", "long" * 6])
ROWS = st.tuples(
    st.integers(0, 1), st.none() | st.integers(-9, 999), CELLS, CELLS, st.lists(CELLS, max_size=3)
)


@settings(max_examples=25)
@given(
    rows=st.lists(ROWS, min_size=25, max_size=70),
    forms=st.lists(st.sampled_from(list(WRITERS)), min_size=1, max_size=3),
    partition_size=st.integers(60, 900),
    workers=st.integers(1, 3),
    limits=st.fixed_dictionaries({"min_count": st.integers(1, 3), "max_size": st.integers(6, 12)}),
    order=st.randoms(),
)
def test_chunked_equals_whole(rows, forms, partition_size, workers, limits, order):
    frame = pd.DataFrame(rows, columns=["y", "x", "a", "b", "tags"])
    frame["tags"] = ["|".join(filter(None, tags)) for tags in frame["tags"]]
    folder = Path(tempfile.mkdtemp(dir="."))
    frame.to_csv(folder / "whole.csv", index=False)
    paths = [folder / f"part{index}" for index in range(len(forms))]
    for path, form, places in zip(
        paths, forms, np.array_split(frame.index, len(forms)), strict=True
    ):
        WRITERS[form](frame.loc[places], path)
    order.shuffle(paths)
    data = {"dense": "x", "categorical": ["a", "b"], "multi_valued": {"tags": "|"}, "quoting": True}
    data |= {"crosses": {"ab": ["a", "b"]}, "downsample": {"keep_negatives": 0.8}}
    etl = limits | {"buckets": 2, "dense": {"bins": 3}, "shared": {"s": ["a", "tags"]}}
    whole = run_etl(etl, train=str(folder / "whole.csv"), **data)
    resources = {"partition_size": partition_size, "workers": workers}
    run_etl(etl | resources, train=list(map(str, paths)), **data).assert_same_as(whole)


def test_many_buckets_give_the_order_of_few(monkeypatch):
    shop_logs(3000).to_csv("train.csv", index=False)
    few = run_etl(**SHOP)
    monkeypatch.setattr("ctrflow.etl.shuffling._MOST_PARTS", 4)
    many = run_etl({"partition_size": "2KB"}, **SHOP)
    assert len(many.json("dataset.json")["splits"]["train"]["files"]) > 8
    many.assert_same_as(few)
