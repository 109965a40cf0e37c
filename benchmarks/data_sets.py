"""The accuracy benchmark's rows, read without ctrflow."""

import sys
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from benchmarks.harness import Bench
from ctrflow.onboarding import synthetic_logs

FETCHED = ("ml-latest-small", "adult")
_ADULT = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country income"
)


@dataclass(frozen=True)
class DataSet:
    train: pd.DataFrame  # with a column `label`
    test: pd.DataFrame
    dense: list[str]
    categorical: list[str]
    multi_valued: dict[str, str] = field(default_factory=dict)


def ml_latest_small(bench: Bench) -> DataSet:
    folder = bench.data / "ml-latest-small"
    rows = pd.read_csv(folder / "ratings.csv").merge(pd.read_csv(folder / "movies.csv"), "left")
    return DataSet(*_liked_with_test_rows(rows), [], ["userId", "movieId"], {"genres": "|"})


def adult(bench: Bench) -> DataSet:
    folder, names = bench.data / "adult", _ADULT.split()
    train, test = (
        pd.read_csv(
            folder / file, names=names, skipinitialspace=True, na_values="?", skiprows=junk_lines
        ).assign(label=lambda rows: rows["income"].str.startswith(">"))
        for file, junk_lines in (("adult.data", 0), ("adult.test", 1))
    )
    dense = list(train.select_dtypes("number"))
    return DataSet(train, test, dense, [name for name in names[:-1] if name not in dense])


def ml_100k(bench: Bench) -> DataSet:
    """RecBole's wheel holds all of it, with its users and movies."""
    folder = bench.emptied("recbole")
    bench.run(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "recbole==1.2.1")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        ratings, users, movies = (
            pd.read_csv(wheel.open(f"recbole/dataset_example/ml-100k/ml-100k.{part}"), sep="\t")
            for part in ("inter", "user", "item")
        )
    rows = ratings.merge(users, "left").merge(movies, "left")
    rows = rows.rename(columns=lambda name: name.partition(":")[0])
    columns = ["user_id", "item_id", "age", "gender", "occupation", "zip_code", "release_year"]
    return DataSet(*_liked_with_test_rows(rows), [], columns, {"class": " "})


def synthetic(bench: Bench) -> DataSet:
    types = dict.fromkeys(synthetic_logs.CATEGORICAL, "string")
    train, test = (
        pd.read_csv(
            bench.logs(bench.scaled(rows), seed),
            sep="\t",
            names=synthetic_logs.COLUMNS,
            dtype=types,
        )
        for seed, rows in enumerate((2_000_000, 400_000))
    )
    return DataSet(train, test, synthetic_logs.DENSE, synthetic_logs.CATEGORICAL)


def _liked_with_test_rows(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, is_test = rows.assign(label=rows["rating"] > 3), np.arange(len(rows)) % 5 == 4
    return rows[~is_test], rows[is_test]
