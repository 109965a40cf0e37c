"""The recipes for sets that are not at hand, on a few rows in each one's published layout."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

import signals
from ctrflow import load_config
from support import Encoded


def test_avazu(cli):
    header = (
        "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id,app_domain,"
        "app_category,device_id,device_ip,device_model,device_type,device_conn_type,"
        "C14,C15,C16,C17,C18,C19,C20,C21\n"
    )
    rest = "1005,0" + ",1e234567" * 9 + ",1,2" + ",-1" * 8
    rows = [f"{10**19 + n},{n % 2},1410{21 + n // 24}{n % 24:02},{rest}\n" for n in range(200)]
    Path("data/avazu").mkdir(parents=True)
    Path("data/avazu/train.gz").write_bytes(gzip.compress((header + "".join(rows)).encode()))
    cli("etl", "avazu", "--out", "out")
    encoded = Encoded("out/etl")
    assert encoded.rows("valid")["__row__"] == list(range(180, 200))
    assert (encoded.vocabulary("site_id"), encoded.vocabulary("C20")) == (["1e234567"], ["-1"])
    assert len(encoded.vocabulary("hour_hour")) == 24


def test_movielens_1m(cli):
    folder = Path("data/ml-1m")
    folder.mkdir(parents=True)
    ratings = [f"{1 + n % 2}::{1 + n % 3}::{1 + n % 5}::{978300760 + n}\n" for n in range(60)]
    (folder / "ratings.dat").write_text("".join(ratings))
    (folder / "users.dat").write_text("1::F::1::10::48067\n2::M::56::16::02460\n")
    movies = "1::Léon: The Professional (1994)::Crime|Drama\n2::'burbs, The (1989)::Comedy\n"
    (folder / "movies.dat").write_text(movies, encoding="latin-1")
    cli("etl", "movielens-1m", "--out", "out")
    assert set(Encoded("out/etl").vocabulary("genres")) == {"Crime", "Drama", "Comedy"}
    assert set(Encoded("out/etl").vocabulary("zip")) == {"48067", "02460"}


def test_movielens_25m_on_the_small_set_of_the_same_layout(cli, real_data):
    Path("data").mkdir()
    Path("data/ml-25m").symlink_to(real_data / "ml-latest-small")
    cli("etl", "movielens-25m", "--out", "out")
    encoded = Encoded("out/etl")
    rows = pd.read_csv("data/ml-25m/ratings.csv").merge(
        pd.read_csv("data/ml-25m/movies.csv"), "left"
    )
    training = rows.drop(encoded.rows("valid")["__row__"])
    assert training["timestamp"].max() < rows.drop(training.index)["timestamp"].min()
    counts = training["genres"].str.split("|").explode().value_counts()
    assert dict(zip(encoded.vocabulary("genres"), encoded.counts("genres"), strict=True)) == dict(
        counts
    )


def test_criteo_kaggle_in_the_forms_that_circulate(cli):
    cli("synth", "--rows", 2000, "-o", "train.txt")
    names = ["Label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    frame = pd.read_csv("train.txt", sep="\t", names=names, dtype=dict.fromkeys(names[14:], str))
    frame.to_csv("copy.csv", index_label="Id")
    for name in ("train.txt", "copy.csv"):
        cli("etl", "criteo-kaggle", "--set", f"data.train={name}", "--out", f"{name}.out")
    Encoded("copy.csv.out/etl").assert_same_as(Encoded("train.txt.out/etl"))


def test_expedia(cli):
    data, logs = load_config("expedia").data, signals.ranked(200)
    columns = dict.fromkeys(data.dense, "NULL") | dict.fromkeys(data.categorical, logs["item"])
    columns |= {"srch_id": logs.index // 20, "position": logs["slot"] + 1, "price_usd": 104.77}
    columns |= {"date_time": pd.date_range("2013-04-04 08:32:15", periods=200, freq="h")}
    columns |= {"click_bool": logs["y"], "booking_bool": logs["y"] * (logs.index % 2)}
    Path("data/expedia").mkdir(parents=True)
    pd.DataFrame(columns).to_csv("data/expedia/train.csv", index=False)
    cli("etl", "expedia", "--out", "out")
    rows = Encoded("out/etl").rows("valid")
    assert rows["__task_booking__"] == columns["booking_bool"][180:].tolist()
    assert rows["__position__"] == (logs["slot"][180:] + 2).tolist()


def test_microlens(cli):
    folder, random = Path("data/microlens"), np.random.default_rng(0)
    folder.mkdir(parents=True)
    vectors = random.normal(size=(9, 128))
    items = {"item_id": range(9), "item_tags": [[0, 0, 3, 5, 8]] * 9, "item_emb_d128": [*vectors]}
    pd.DataFrame(items).to_parquet(folder / "item_info.parquet")
    for split in ("train", "valid"):
        names = ["user_id", "item_id", "likes_level", "views_level"]
        rows = pd.DataFrame(random.integers(1, 9, (200, 4)), columns=names)
        lists = np.pad(random.integers(1, 9, (200, 30)), ((0, 0), (70, 0)))
        rows.assign(item_seq=[*lists], label=rows.index % 2).to_parquet(folder / f"{split}.parquet")
    cli("etl", "microlens", "--out", "out")
    assert Encoded("out/etl").json("dataset.json")["features"]["vectors"] == {"item_emb_d128": 128}
    cli("etl", "microlens-sequences", "--out", "lists")
    assert {len(own) for own in Encoded("lists/etl").rows("valid")["item_seq"]} == {64}
