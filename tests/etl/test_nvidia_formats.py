"""NVIDIA's layouts, written and read here by their published description."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from support import SHOP, SMALL, etl_error, run_etl_stage, shop_logs, write_config

BINARY = {"train": "binary", "label": "y", "dense": ["a", "b"], "categorical": ["C1", "C2", "C3"]}


def write_split_binary(rows=4000):
    """With keys that NVIDIA's writer has sorted, so only their position means anything."""
    Path("binary").mkdir()
    Path("binary/model_size.json").write_text('{"C1": 125, "C10": 126, "C2": 32766}')
    for seed, split in enumerate(["train", "test"]):
        random, folder = np.random.default_rng(seed), Path("binary", split)
        folder.mkdir()
        ids, dense = random.integers(6, size=(3, rows)), random.normal(size=(rows, 2)).astype("f2")
        ids[:, 0] = 125, 126, 32766
        labels = (ids[0] == 0) | (dense[:, 1] > 1)
        labels.tofile(folder / "label.bin")
        dense.tofile(folder / "numerical.bin")
        for index, kind in enumerate(["i1", "i2", "i4"]):
            ids[index].astype(kind).tofile(folder / f"cat_{index}.bin")
    return pd.DataFrame({"y": labels, "a": dense[:, 0], "b": dense[:, 1]}).assign(
        C1=ids[0], C2=ids[1], C3=ids[2]
    )


def test_split_binary_is_written_with_the_narrowest_ids():
    sizes = {"small": 123, "medium": 124, "large": 32764}  # three reserved ids come on top
    frame = pd.DataFrame({name: np.arange(33_000) % size for name, size in sizes.items()})
    frame.assign(y=frame.index % 2, a=frame.index, b=1 / (1 + frame.index)).to_csv("train.csv")
    etl = {"also_write": "split_binary", "partition_size": 100_000}
    encoded = run_etl_stage(etl, dense=["a", "b"], categorical=list(sizes), valid="train.csv")
    root = encoded.folder / "split_binary"
    assert (root / "model_size.json").read_text() == (
        encoded.folder / "model_size.json"
    ).read_text()
    for split, folder in (("train", root / "train"), ("valid", root / "test")):
        rows = encoded.table(split).to_pandas()
        assert (np.fromfile(folder / "label.bin", "i1") == rows["y"]).all()
        numbers = np.fromfile(folder / "numerical.bin", "f2").reshape(-1, 2)
        assert (numbers == rows[["a", "b"]].to_numpy("f2")).all()
        for index, (name, kind) in enumerate(zip(sizes, ["i1", "i2", "i4"], strict=True)):
            assert (np.fromfile(folder / f"cat_{index}.bin", kind) == rows[name]).all()


def test_split_binary_trains_in_place_and_id_zero_is_a_row():
    held_out = write_split_binary()
    result = ctrflow.run(write_config(data=BINARY, models={"m": SMALL | {"epochs": 8}}), "out")
    assert not Path("out/etl/train").exists()
    sizes = json.loads(Path("out/etl/model_size.json").read_text())
    assert list(sizes.items()) == [("C1", 125), ("C2", 126), ("C3", 32766)]
    model = ctrflow.load_model("out")
    auc = roc_auc_score(held_out["y"], model.predict(held_out))
    assert auc == pytest.approx(result.metrics["valid"]["auc"], abs=1e-5)
    assert auc > 0.98
    with pytest.raises(ctrflow.UserError, match='column C1 holds the id "126"'):
        model.predict(held_out.assign(C1=126))


def test_split_binary_that_does_not_fit_is_refused():
    write_split_binary()
    assert "data.dense names each" in etl_error(
        run_etl_stage, etl={"min_count": 2}, **BINARY | {"dense": ["a"]}
    )
    assert "has 3 tables" in etl_error(
        run_etl_stage, etl={"min_count": 2}, **BINARY | {"categorical": ["C1"]}
    )
    assert "etl.min_count cannot take effect" in etl_error(run_etl_stage, **BINARY)
    for sizes, message in {
        '{"C1": 126, "C10": 126, "C2": 32766}': "cat_0.bin has 4,000 bytes",
        '{"C1": 124, "C10": 126, "C2": 32766}': "C1 holds the id 125, but its ids run from 0",
        '{"C1": "many"}': "must be a JSON object",
    }.items():
        Path("binary/model_size.json").write_text(sizes)
        assert message in etl_error(run_etl_stage, etl={"min_count": 2}, **BINARY)


def test_encoded_parquet_is_matched_to_its_sizes_by_name():
    pd.DataFrame({"y": 1, "x": [-2.5, 9], "C2": [0, 3], "C10": [7, 0]}).to_parquet("train.csv")
    Path("sizes.json").write_text('{"C10": 7, "C2": 3}')
    data = {"dense": "x", "categorical": ["C2", "C10"], "model_size": "sizes.json"}
    arguments = {"etl": {"min_count": 2}, "valid": "train.csv", **data}
    encoded = run_etl_stage(**arguments)
    assert list(encoded.json("model_size.json").items()) == [("C2", 3), ("C10", 7)]
    assert [encoded.rows("valid")[name] for name in ("x", "C2", "C10")] == [
        [-2.5, 9],
        [0, 3],
        [7, 0],
    ]
    Path("sizes.json").write_text('{"C10": 6, "C2": 3}')
    assert 'column C10 holds the id "7", but its ids run from 0 to 6' in etl_error(
        run_etl_stage, **arguments
    )


def test_hugectr_layout():
    shop_logs(900).to_csv("train.csv", index=False)
    encoded = run_etl_stage({"also_write": "hugectr"}, **SHOP)
    assert encoded.json("hugectr/slot_size_array.json") == {"slot_size_array": [43, 28]}
    for split in ("train", "valid"):
        count, *paths = (
            (encoded.folder / f"hugectr/{split}/_file_list.txt").read_text().splitlines()
        )
        metadata, table = encoded.json(f"hugectr/{split}/_metadata.json"), pq.read_table(paths[0])
        assert int(count) == len(paths) == 1
        assert metadata["file_stats"] == [
            {"file_name": Path(paths[0]).name, "num_rows": len(table)}
        ]
        for role, names, kind in (
            ("labels", ["y"], "float"),
            ("conts", ["price"], "float"),
            ("cats", ["user", "item"], "int64"),
        ):
            assert [column["col_name"] for column in metadata[role]] == names
            for column in metadata[role]:
                assert str(table[column["index"]].type) == kind
                assert table[column["index"]].to_pylist() == encoded.rows(split)[column["col_name"]]
    assert "data.weight cannot be used" in etl_error(
        run_etl_stage, etl={"also_write": "hugectr"}, **SHOP, weight="p"
    )


def test_a_missing_nvtabular_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("CTRFLOW_CACHE", "nowhere")
    shop_logs(9).to_csv("train.csv", index=False)
    assert "make nvtabular" in etl_error(run_etl_stage, etl={"engine": "nvtabular"}, **SHOP)
