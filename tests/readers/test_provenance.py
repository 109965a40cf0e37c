"""Which held-out files a model has seen, from the records that the ETL stores."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from ctrflow.readers.provenance import trained_on
from ctrflow.schema.lineage import ReadFile
from support import SHOP, SMALL, run_etl, shop_logs, write_config

PADDING = {f"an_unused_column_with_a_long_name_{number}": "" for number in range(500)}


def wide(rows, seed=0):
    frame = shop_logs(rows, seed)
    return pd.concat([frame, pd.DataFrame(PADDING, frame.index)], axis=1)


def records(path, *, as_version_1=False, **settings):
    """Of a file, all of whose rows are used."""
    stored = run_etl(**SHOP | {"train": path, "valid": path}, **settings).json("dataset.json")
    old = ("path", "sample", "first_row", "rows", "cut")
    return [
        ReadFile(**({key: file[key] for key in old} if as_version_1 else file))
        for file in stored["read"]["train"]
    ]


@pytest.mark.parametrize("as_version_1", [False, True])
def test_a_wide_header_does_not_make_files_the_same(as_version_1):
    wide(60).to_csv("a.csv", index=False)
    used = records("a.csv", as_version_1=as_version_1)
    wide(70, seed=1).to_csv("other.csv", index=False)
    assert not trained_on(used, records("other.csv"))
    Path("copy.gz").write_bytes(gzip.compress(Path("a.csv").read_bytes()))
    assert trained_on(used, records("copy.gz"))
    wide(10, seed=2).to_csv("a.csv", index=False, header=False, mode="a")
    assert trained_on(used, records("a.csv"))
    wide(60, seed=1).to_csv("a.csv", index=False)
    assert bool(trained_on(used, records("a.csv"))) == as_version_1, "which cannot tell"


def test_version_1_still_knows_a_narrow_file_that_has_moved_and_grown():
    shop_logs(1000).to_csv("a.csv", index=False)
    used = records("a.csv", as_version_1=True)
    pd.concat([shop_logs(1000), shop_logs(50, seed=1)]).to_csv("b.csv", index=False)
    assert trained_on(used, records("b.csv"))


def test_a_small_file_is_known_once_it_has_grown():
    shop_logs(20).to_csv("a.csv", index=False)
    used = records("a.csv")
    shop_logs(2000, seed=1).to_csv("a.csv", index=False, header=False, mode="a")
    assert trained_on(used, records("a.csv"))


def test_files_that_only_begin_alike_differ_and_an_edited_one_does_not():
    rows = shop_logs(10_000)
    rows.to_csv("a.csv", index=False)
    used = records("a.csv")
    pd.concat([rows[:700], shop_logs(10_000, seed=1)]).to_csv("other.csv", index=False)
    assert Path("other.csv").read_bytes()[: 16 << 10] == Path("a.csv").read_bytes()[: 16 << 10]
    assert not trained_on(used, records("other.csv"))
    rows.drop(range(700, 10_000, 50)).to_csv("cleaned.csv", index=False)
    assert trained_on(used, records("cleaned.csv"))


def test_wide_parquet_files_with_one_first_column_differ():
    for seed, name in enumerate(["a.parquet", "b.parquet"]):
        frame = wide(6000, seed)
        frame.insert(0, "row", np.arange(6000))
        frame.to_parquet(name)
    used = records("a.parquet")
    assert not trained_on(used, records("b.parquet"))
    assert trained_on(used, records(shutil.copy("a.parquet", "copy.parquet")))


def test_the_gate_passes_other_rows_under_the_same_wide_header():
    wide(1500).to_csv("train.csv", index=False)
    wide(600, seed=1).to_csv("valid.csv", index=False)
    config = write_config(name="long", data=SHOP | {"valid": "valid.csv"}, models={"m": SMALL})
    assert ctrflow.run(config, "out").reasons == []

    # A finished ETL of version 1 stays current, so its records lack what tells the files apart.
    path = Path("out/etl/dataset.json")
    stored = json.loads(text := path.read_text())
    for file in (*stored["read"]["train"], *stored["read"]["valid"]):
        del file["content"]
    path.write_text(json.dumps(stored | {"version": 1}).ljust(len(text)))
    again = ctrflow.run(config, "out", {"models.m.epochs": 3})
    assert "content" not in path.read_text()
    assert (again.version, again.reasons) == (2, [])
