"""`ctrflow embeddings` gives each value the row that training stored for its id."""

from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

import ctrflow
from support import SHOP, SMALL, read, shop_logs, write_config


def trained_vectors(out, column):
    """By value, from the encoded and the raw validation rows and the model's own files."""
    raw, encoded = (
        pd.read_parquet(f"{out}/etl/{part}").set_index("__row__")[column]
        for part in ("raw/valid", "valid")
    )
    folder = f"{out}/train/m/model"
    (chunk,) = (own for own in read(f"{folder}/model.json")["chunks"] if own["table"] == column)
    (rows,) = load_file(f"{folder}/{chunk['file']}").values()
    return {value: rows[encoded[row]] for row, value in raw.items()}


def test_each_value_has_its_trained_vector(cli):
    shop_logs(3000).to_csv("train.csv", index=False)
    etl = {"min_count": 1, "columns": {"item": {"buckets": 3}}}
    write_config(name="vectors-out", data=SHOP, models={"m": SMALL}, etl=etl)
    for tables, tolerance in (("fp32", 0), ("int8", 0.01)):
        ctrflow.run("config.yaml", "out", {"export.tables": tables, "promotion.to": "none"})
        for column in ("user", "item"):
            cli("embeddings", "out", column, "-o", "vectors.parquet")
            written = pd.read_parquet("vectors.parquet").set_index("value")["vector"]
            assert set(written.index) == set(pd.read_csv("train.csv", dtype=str)[column])
            for value, vector in trained_vectors("out", column).items():
                assert np.abs(written[value] - vector).max() <= tolerance * np.abs(vector).max()
    assert "Did you mean user" in cli("embeddings", "out", "usr", "-o", "a.parquet", status=2)
    assert "end the name with .parquet" in cli("embeddings", "out", "user", "-o", "a", status=2)


def test_an_export_of_release_1(release_1, cli):
    cli("embeddings", release_1 / "out", "tags", "-o", "tags.parquet")
    assert {"a", "b", "c", "é"} <= set(pd.read_parquet("tags.parquet")["value"])
    message = cli("embeddings", release_1 / "out", "device", "-o", "a.parquet", status=2)
    assert "all are hashed or rare" in message
    Path("folder.parquet").mkdir()
    for path, why in {
        "folder.parquet": "is a folder",
        "tags.parquet/a.parquet": "is a file",
    }.items():
        assert why in cli("embeddings", release_1 / "out", "tags", "-o", path, status=2)
