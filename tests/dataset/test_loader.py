from itertools import islice

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import repeated
from support import run_etl

ROWS = 150_000


def training_rows(partition_size):
    etl = {"dense": {"log": False, "standardize": False}, "partition_size": partition_size}
    encoded = run_etl(etl, dense="n", multi_valued={"tags": "|"}, valid="valid.csv")
    folder = UPath(encoded.folder)
    return Dataset.load(folder).open(folder, "train")


@pytest.fixture(autouse=True)
def logs():
    frame = pd.DataFrame({"y": 0, "n": range(ROWS), "tags": ["a", "a|b", "a|b|c"] * (ROWS // 3)})
    frame.to_csv("train.csv", index=False)
    frame.head().to_csv("valid.csv", index=False)


def order(split, epoch, batch_size=1001):
    count = -(-ROWS // batch_size)
    batches = list(islice(repeated(split, batch_size, 0, epoch * count), count))
    assert {len(batch) for batch in batches[:-1]} <= {batch_size}
    numbers = np.concatenate([batch.dense[:, 0] for batch in batches])
    lengths = np.concatenate([batch.bags[0].lengths for batch in batches])
    assert (lengths == numbers % 3 + 1).all(), "a row's columns came apart"
    return numbers


def test_each_epoch_has_every_row_once_in_an_order_that_no_resource_setting_changes():
    split, in_small_files = training_rows(None), training_rows(100_000)
    first, second = order(split, 0), order(split, 1)
    assert (np.sort(first) == np.arange(ROWS)).all()
    assert (np.sort(second) == np.arange(ROWS)).all()
    assert (first != second).mean() > 0.99
    assert (order(in_small_files, 0, batch_size=140_000) == first).all()
