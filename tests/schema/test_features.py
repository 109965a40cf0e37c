"""Features and labels by name."""

import numpy as np
import pandas as pd

from ctrflow.dataset.encoded import Dataset
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.regression import Regression
from ctrflow.transform.spec import TransformSpec
from support import run_etl


def encode():
    rows = {"y": [0, 1] * 4, "price": range(8), "user": [*"abcdabcd"], "tags": ["p|q", "q"] * 4}
    pd.DataFrame(rows | {"item": 1, "when": 86400}).to_csv("train.csv", index=False)
    pd.DataFrame({"item": [1], "brand": ["x"]}).to_csv("items.csv", index=False)
    return run_etl(
        {"dense": {"bins": 2}},
        valid="train.csv",
        dense=["price"],
        categorical=["user", "brand"],
        multi_valued={"tags": "|"},
        joins=[{"path": "items.csv", "key": "item", "take": "brand"}],
        crosses={"pair": ["user", "brand"]},
        time={"column": "when", "format": "unix", "features": ["hour"]},
    )


def test_a_feature_knows_its_kind_and_the_raw_columns_that_it_comes_from():
    features = TransformSpec.load(encode().folder / "transform").features
    assert {own.name: (own.kind, own.columns) for own in features} == {
        "price": ("dense", ("price",)),
        "user": ("id", ("user",)),
        "brand": ("id", ("item",)),
        "pair": ("id", ("user", "item")),
        "when_hour": ("id", ("when",)),
        "price_bin": ("id", ("price",)),
        "tags": ("bag", ("tags",)),
    }


def test_a_batch_gives_each_stored_column_by_its_name():
    encoded = encode()
    split, stored = (
        Dataset.load(encoded.folder).open(encoded.folder, "valid"),
        encoded.rows("valid"),
    )
    batch = split.read(0, 8).take(np.array([5, 2]))
    for name in ("price", "user", "pair", "price_bin"):
        assert batch[name].tolist() == [stored[name][5], stored[name][2]]
    assert batch["tags"].ids.tolist() == stored["tags"][5] + stored["tags"][2]
    assert batch.labels["y"].tolist() == [1, 0]


def test_a_row_with_an_unknown_label_weighs_nothing_in_that_tasks_loss():
    labels = {"watch": np.float32([5, np.nan, 1])}
    batch = Batch({}, {"dense": np.zeros((3, 0))}, labels, np.float32([2, 2, 3]))
    targets, weights = Regression("watch", offset=1, scale=2).supervision(batch)
    assert (targets * weights).tolist() == [4, 0, 0]
    assert weights.tolist() == [2, 0, 3]
