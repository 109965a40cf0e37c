"""Our output against the real NVTabular's, on real rows."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from support import SMALL, etl_error, run_etl_stage, write_config, write_every_feature

DENSE, CATEGORICAL = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
COLUMNS = ["y", *DENSE, *CATEGORICAL]
CRITEO = {"columns": COLUMNS, "dense": DENSE, "categorical": CATEGORICAL}
RATINGS = {"label": {"column": "rating", "above": 3}, "categorical": ["userId", "movieId"]}


@pytest.fixture
def their_workflow(side_environment):
    def run(path, data, reading, **categorify):
        arguments = [str(path), data["categorical"], data["dense"], reading, categorify]
        script = Path(__file__).with_name("nvtabular_workflow.py")
        python = side_environment("nvtabular") / "python"
        subprocess.run([python, "-W", "ignore", script, *map(json.dumps, arguments)], check=True)
        return pd.read_parquet("theirs.parquet")

    return run


@pytest.fixture(params=["criteo", "movielens"])
def case(request, real_data):
    if request.param == "criteo":
        path, data = real_data / "criteo-terabyte/day_0.gz", CRITEO
        reading = {"sep": "\t", "names": COLUMNS, "dtype": dict.fromkeys(CATEGORICAL, "str")}
    else:
        path, data = real_data / "ml-latest-small/ratings.csv", RATINGS | {"dense": ["timestamp"]}
        reading = {}
    return path, data | {"train": str(path), "valid": str(path)}, reading


def test_our_engine_equals_nvtabular_up_to_ties(their_workflow, case):
    path, data, reading = case
    theirs = their_workflow(path, data, reading, freq_threshold=3)
    encoded = run_etl_stage({"min_count": 3, "dense": {"min": 0}, "partition_size": 50_000}, **data)
    ours = encoded.table("valid").to_pandas()
    for name in data["categorical"]:
        unique = pd.read_parquet(f"workflow/categories/unique.{name}.parquet")
        their_counts = dict(zip(unique[name].astype(str), unique[f"{name}_size"], strict=True))
        assert (
            dict(zip(encoded.vocabulary(name), encoded.counts(name), strict=True)) == their_counts
        )
        assert encoded.json("model_size.json")[name] == max(unique.index, default=2)
        assert len(set(zip(ours[name], theirs[name], strict=True))) == ours[name].nunique()
        count_of_id = np.array([-3, -2, -1, *encoded.counts(name)])
        assert (count_of_id[ours[name]] == count_of_id[theirs[name]]).all()
    for name in data["dense"]:
        expected = theirs[name]
        if name == "timestamp":  # a mean of 120 deviations, where NVTabular's float32 sums fail
            assert abs(expected.std() - 1) > 1e-4
            logged = np.log1p(pd.read_csv(path)[name].astype(np.float64))
            expected = (logged - logged.mean()) / logged.std()
        np.testing.assert_allclose(ours[name], expected, atol=1e-5)


def test_imported_vocabularies_keep_their_ids(their_workflow, case):
    path, data, reading = case
    theirs = their_workflow(path, data, reading, max_size=40)
    ours = run_etl_stage({"min_count": 2, "vocabulary_from": "workflow"}, **data).table("valid")
    for name in data["categorical"]:
        assert ours[name].to_pylist() == theirs[name].tolist()
    crossed = {"crosses": {"new": data["categorical"][:2]}}
    message = etl_error(
        run_etl_stage, etl={"min_count": 2, "vocabulary_from": "workflow"}, **data, **crossed
    )
    assert "etl.columns.new.vocabulary_from: null" in message


def test_both_engines_write_the_same(side_environment, real_data):
    side_environment("nvtabular")
    data = CRITEO | {"train": str(real_data / "criteo-terabyte/day_0.gz")}
    etl = {"min_count": 2, "dense": {"min": 0}}
    run_etl_stage(etl | {"engine": "nvtabular"}, **data).assert_same_as(
        run_etl_stage(etl, **data), 1e-5
    )
    assert "column I8 has negative values" in etl_error(
        run_etl_stage, etl={"engine": "nvtabular"}, **data
    )


def test_a_whole_run_on_nvtabular_with_lists_joins_and_shared_tables(side_environment, tmp_path):
    side_environment("nvtabular")
    data = ctrflow.load_config(write_every_feature(tmp_path)).data.model_dump(exclude_unset=True)
    etl = {
        "shared": {"items": ["item", "last_item"]},
        "dense": {"min": 0},
        "partition_size": 60_000,
    }
    etl["columns"] = {"user": {"min_count": 10**6}}
    config = write_config(data=data, etl=etl, models={"m": SMALL})
    theirs = ctrflow.run(config, "theirs", {"etl.engine": "nvtabular"})
    ours = ctrflow.run(config, "ours")
    assert theirs.metrics["valid"]["auc"] == pytest.approx(ours.metrics["valid"]["auc"], abs=1e-3)
    for file in ("model_size.json", "transform/tables/1/text.npy"):
        assert Path("theirs/etl", file).read_bytes() == Path("ours/etl", file).read_bytes()
