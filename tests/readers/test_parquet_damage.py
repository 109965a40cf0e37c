"""A Parquet page that fails its checksum names its file, wherever it is read."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctrflow
from support import SHOP, SMALL, etl_error, shop_logs, write_config


def flip(path, column):
    """One bit near the end of a column's last page."""
    group = pq.ParquetFile(path).metadata.row_group(0)
    chunk = group.column(pq.read_schema(path).get_field_index(column))
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    content = bytearray(Path(path).read_bytes())
    content[start + chunk.total_compressed_size - 1] ^= 1
    Path(path).write_bytes(content)


def write_damaged(frame, path, column):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table(frame), path, **options)
    flip(path, column)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    shop_logs(1500).to_csv(folder / "train.csv", index=False)
    sections = {"models": {"m": SMALL}, "evaluation": {"group_by": "user"}}
    ctrflow.run(write_config(folder / "c.yaml", "pages", data=SHOP, **sections), folder / "out")
    return folder


def test_logs_side_tables_and_init(cli):
    write_damaged(shop_logs(200), "bad.parquet", "price")
    message = etl_error(**SHOP | {"train": "bad.parquet"}, bad_rows="skip")
    assert message.startswith("bad.parquet cannot be read")
    assert "CRC" in message
    assert "bad.parquet cannot be read" in cli("init", "bad.parquet", status=2)
    shop_logs(200).to_csv("train.csv", index=False)
    write_damaged({"item": [1, 2], "kg": [1.0, 2.0]}, "side.parquet", "kg")
    join = {"path": "side.parquet", "key": "item", "take": "kg"}
    assert "side.parquet cannot be read" in etl_error(dense="kg", joins=[join])


@pytest.mark.parametrize(("column", "flags"), [("price", []), ("p", ["--keep=p"])])
def test_predict(column, flags, finished, cli):
    write_damaged(shop_logs(200), "bad.parquet", column)
    arguments = ["predict", finished / "out", "bad.parquet", "-o", "scores.csv", *flags]
    assert "bad.parquet cannot be read" in cli(*arguments, status=2)
    assert not Path("scores.csv").exists()


def test_predict_limits_the_cells_that_it_scores_and_no_others(finished, cli):
    rows = shop_logs(3).assign(note="z" * 70_000)
    rows.to_csv("rows.csv", index=False)
    arguments = ["predict", finished / "out", "rows.csv", "-o", "scores.parquet", "--keep=note"]
    cli(*arguments)
    assert pq.read_table("scores.parquet")["note"].to_pylist() == list(rows["note"])
    rows.assign(user=rows["note"]).to_csv("rows.csv", index=False)
    assert "line 2: column user holds a value of 70,000 bytes" in cli(*arguments, status=2)


@pytest.mark.parametrize(
    ("file", "column", "redone", "command"),
    [
        ("etl/train/part-000000.parquet", "price", "train", "train"),
        ("etl/valid/part-000000.parquet", "price", "evaluate", "evaluate"),
        ("etl/raw/valid/part-000000.parquet", "user", "evaluate", "evaluate"),
        ("evaluate/m/valid_scores.parquet", "score", "export", "export"),
    ],
)
def test_the_runs_own_files(file, column, redone, command, finished, cli):
    shutil.copytree(finished / "out", "out")
    shutil.rmtree(f"out/{redone}")
    flip(f"out/{file}", column)
    message = cli(command, "out/config.yaml", "--out=out", status=2)
    assert f"{file} is damaged" in message
    assert "ctrflow run" in message
