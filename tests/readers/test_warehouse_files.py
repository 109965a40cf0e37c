"""Markers beside the data, columns that some files lack, and the fields of structs."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctrflow.config.files import FileOptions
from ctrflow.readers.frames import read_frame
from ctrflow.readers.layout import ReadSpec
from ctrflow.readers.reader import inspect_files, read_strictly
from support import etl_error, run_etl


def columns(path, *names, **options):
    spec = ReadSpec(dict.fromkeys(names, "text"), FileOptions(**options))
    blocks = list(read_strictly(inspect_files([path], spec, "data.train"), spec, 1 << 16))
    return [[value for block in blocks for value in block.rows[n].to_pylist()] for n in names]


def write_part(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"n": [value]}), path)


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("path", ["out", "out/*", "out/**", "out/**/*.parquet", "o*/**/*", "*"])
def test_what_a_writer_marks_is_not_data(path):
    write_part("out/part-0.parquet", "a")
    write_part("out/_day=1/part-0.parquet", "b")
    for folder in ("_temporary/0/task", ".spark-staging-1/day=1", "_day=1/_temporary", "_tmp"):
        write_part(f"out/{folder}/part-1.parquet", "scratch")
    for name in ("_metadata", "_common_metadata", "_SUCCESS", "_committed_1", "_started_1"):
        Path("out", name).write_bytes(b"PAR1")
    for name in (".part-0.parquet.crc", "part-2.parquet._COPYING_", "README.md"):
        Path("out", name).write_bytes(b"PAR1")
    assert columns(path, "n") == [["b", "a"]]


def test_a_marked_name_is_read_where_the_path_spells_it(capsys):
    write_part("_raw/_a.parquet", "a")
    write_part("_raw/b.parquet", "b")
    write_part("_raw/_day=1/c.parquet", "c")
    assert columns("_raw/_a.parquet", "n") == columns("_r*/_*.parquet", "n") == [["a"]]
    assert columns("_raw/*/*.parquet", "n", "_day") == [["c"], ["1"]]
    assert not capsys.readouterr().err
    assert columns("_raw/*.parquet", "n") == [["b"]]
    assert "_a.parquet is left out" in capsys.readouterr().err


def test_parts_that_were_never_committed_are_not_data():
    for job, value in enumerate(["replaced", "kept", "failed"]):
        write_part(f"batch/part-0-tid-{job}-x.parquet", value)
        Path(f"batch/_started_{job}").touch()
        write_part(f"stream/day=1/part-{job}.parquet", value)
    write_lines("batch/_committed_0", [{"added": ["part-0-tid-0-x.parquet"], "removed": []}])
    write_lines("batch/_committed_1", [{"added": [], "removed": ["part-0-tid-0-x.parquet"]}])
    Path("stream/_spark_metadata").mkdir()
    entry = json.dumps({"path": "file:///elsewhere/day=1/part-1.parquet", "action": "add"})
    Path("stream/_spark_metadata/0").write_text(f"v1\n{entry}")
    for path in ("batch", "batch/*.parquet", "stream", "stream/day=1/*"):
        assert columns(path, "n") == [["kept"]]


def test_json_may_leave_out_null_keys(capsys):
    early = [{"y": n % 2, "a": "padding" * 9} for n in range(5000)]
    write_lines("1.jsonl", early[:10])
    write_lines("2.jsonl", [*early, *[{"y": 1, "price": 7, "geo": {"city": "x"}}] * 4000])
    price, city = columns("*.jsonl", "price", "geo.city", "y")[:2]
    assert (price, city) == ([""] * 5010 + ["7"] * 4000, [""] * 5010 + ["x"] * 4000)
    run_etl(train="*.jsonl", categorical=["price", "geo.city"])
    assert "has no column" not in capsys.readouterr().err
    write_lines("3.jsonl", [{"y": n % 2, "price": n} for n in range(20)])
    run_etl(train="3.jsonl", dense="prize")
    assert "no column prize. Did you mean price? No row has it" in capsys.readouterr().err
    assert "has no column click" in etl_error(train="3.jsonl", dense="price", label="click")


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_csv])
def test_a_column_may_be_newer_than_some_files(write, capsys):
    write(pd.DataFrame({"y": [0, 1] * 5, "a": 1}), "1.log", index=False)
    write(pd.DataFrame({"y": [0, 1] * 5, "a": 1, "new": "x"}), "2.log", index=False)
    data = {"train": "*.log", "categorical": ["a", "new"]}
    assert "list it under data.optional_columns" in etl_error(**data)
    assert columns("*.log", "new", "a", optional_columns="new")[0] == [""] * 10 + ["x"] * 10
    run_etl(**data, optional_columns="new")
    assert "1 file(s), such as 1.log, have no column new" in capsys.readouterr().err
    misspelt = {"categorical": ["a", "neww"], "optional_columns": "neww"}
    assert "no column neww, nor has any other file" in etl_error(**data | misspelt)


def test_a_structs_fields_are_columns_in_every_format():
    rows = [
        {"device": {"os": "ios", "screen": {"dots": 3}, "v.x": "p"}, "a": {"b": "no"}, "a.b": "1"},
        {"device": {"os": None, "screen": None, "v.x": "q"}, "a": {"b": "no"}, "a.b": None},
        {"device": None, "a": None, "a.b": "3"},
    ]
    names = ["device.os", "device.screen.dots", "device.v.x", "a.b"]
    expected = [["ios", "", ""], ["3", "", ""], ["p", "q", ""], ["1", "", "3"]]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, "s.parquet")
    write_lines("s.jsonl", rows)
    Path("by_line.jsonl").write_text(Path("s.jsonl").read_text() + "\n")
    for path in ("s.parquet", "s.jsonl", "by_line.jsonl"):
        assert columns(path, *names) == expected
    spec = ReadSpec(dict.fromkeys(names, "text"), FileOptions())
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    for frame in (rows, table, pd.DataFrame(rows), backed, pl.from_arrow(table)):
        assert list(read_frame(frame, spec).to_pydict().values()) == expected
    assert "Name its fields: device.os" in etl_error(
        train="s.parquet", categorical="device", label="a.b"
    )
