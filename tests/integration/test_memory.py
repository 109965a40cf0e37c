import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from support import Encoded, write_config

# A child's peak would count this large process's memory at the fork, so it reports its own.
MEASURED = """
import re, sys
from ctrflow.cli import run
assert run() == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", MEASURED, *arguments])) / 1024


def test_five_million_distinct_ids_under_512_megabytes():
    random = np.random.default_rng(0)
    numbers = random.permutation(np.r_[np.arange(5_000_000), random.integers(99_000, size=10**6)])
    ids = pc.binary_join_element_wise("id", pa.array(numbers * 7919).cast(pa.string()), "-")
    csv.write_csv(pa.table({"y": numbers % 2, "c": ids}), "train.csv")
    held_out = [*ids[:1000].to_pylist(), "", *(f"id-{n * 7919 + 1}" for n in range(999))]
    csv.write_csv(pa.table({"y": numbers[:2000] % 2, "c": held_out}), "valid.csv")
    data = {"train": "train.csv", "valid": "valid.csv", "label": "y", "categorical": "c"}
    config = write_config(data=data, etl={"min_count": 1, "memory_limit": "512MB"})
    assert peak_megabytes("etl", config, "--out", "out") < 512

    counts = pa.table({"c": ids}).group_by("c").aggregate([([], "count_all")])
    expected = counts.sort_by([("count_all", "descending"), ("c", "ascending")])
    encoded = Encoded("out/etl")
    assert encoded.vocabulary("c") == expected["c"].to_pylist()
    assert encoded.counts("c") == expected["count_all"].to_pylist()
    known, others = np.split(encoded.table("valid")["c"].to_numpy(), 2)
    assert expected["c"].take(known - 3).to_pylist() == held_out[:1000]
    assert others.tolist() == [1] + [2] * 999  # missing, and unknown
    occurrences = np.bincount(encoded.table("train")["c"].to_numpy())
    assert np.array_equal(occurrences[3:], expected["count_all"])


def test_a_gigabyte_of_logs_under_512_megabytes(cli):
    cli("synth", "--rows", 4_000_000, "-o", "logs.tsv")
    settings = ["--set=data.train=logs.tsv", "--set=etl.memory_limit=512MB"]
    assert peak_megabytes("etl", "criteo-kaggle", "--out", "out", *settings) < 512
    settings[1] = "--set=etl.memory_limit=900MB"  # enough for the kernels
    assert peak_megabytes("etl", "criteo-kaggle", "--out", "fast", *settings) < 900
    for part in ("dataset.json", "transform/transform.json"):
        plain, fast = (Encoded(f"{out}/etl").json(part) for out in ("out", "fast"))
        assert plain | {"splits": None} == fast | {"splits": None}
    assert Encoded("out/etl").table("train").equals(Encoded("fast/etl").table("train"))
    splits = Encoded("out/etl").json("profile.json")["splits"]
    assert splits["train"]["rows"] + splits["valid"]["rows"] == 4_000_000
