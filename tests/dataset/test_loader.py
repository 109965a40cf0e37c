import pickle
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from upath import UPath

from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import repeated
from ctrflow.schema.batch import Batch
from ctrflow.training.launch import LOOPBACK
from dataset import rank_batches
from support import run_etl

ROWS = 150_000


def encode(partition_size):
    etl = {"dense": {"log": False, "standardize": False}, "partition_size": partition_size}
    encoded = run_etl(etl, dense="n", multi_valued={"tags": "|"}, valid="valid.csv")
    return UPath(encoded.folder)


def training_rows(folder):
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
    split, in_small_files = training_rows(encode(None)), training_rows(encode(100_000))
    first, second = order(split, 0), order(split, 1)
    assert (np.sort(first) == np.arange(ROWS)).all()
    assert (np.sort(second) == np.arange(ROWS)).all()
    assert (first != second).mean() > 0.99
    assert (order(in_small_files, 0, batch_size=140_000) == first).all()


def test_three_ranks_shares_make_up_one_ranks_batches(monkeypatch):
    folder = encode(100_000)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    command = [sys.executable, "-P", rank_batches.__file__, str(folder)]
    ranks = [subprocess.Popen([*command, str(rank), "3"]) for rank in range(3)]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    by_rank = [pickle.loads(Path(f"rank{rank}.pickle").read_bytes()) for rank in range(3)]
    alone = rank_batches.streams(training_rows(folder))
    for number, stream in enumerate(zip(alone, *by_rank, strict=True)):
        for whole, *shares in zip(*stream, strict=True):
            assert {len(own) for own in shares} == {-(-len(whole) // 3)}
            assert sum(own.real_rows for own in shares) == len(whole)
            joined = Batch.concatenate(shares)
            real = joined.take(slice(len(whole)))
            assert (real.dense == whole.dense).all()
            assert (real.bags[0].ids == whole.bags[0].ids).all()
            if number and len(whole) % 3:  # in training, and filled up
                mean = (joined.weights * joined.dense[:, 0]).mean(dtype=np.float64)
                assert mean == pytest.approx(whole.dense.mean(dtype=np.float64), rel=1e-6)
                assert not joined.weights[len(whole) :].any()
