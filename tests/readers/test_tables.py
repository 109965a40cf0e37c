"""Delta Lake and Iceberg tables, as their own libraries write them."""

import asyncio
import datetime as dt
import json
import shutil
import struct
import sys
import uuid
import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import StringType
from pyroaring import BitMap

import ctrflow
from ctrflow.config.files import FileOptions
from ctrflow.readers.layout import ReadSpec
from ctrflow.readers.reader import inspect_files, read_strictly
from support import SMALL, etl_error, read, run_etl, shop_logs, stage, write_config

START = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)


def events(ids):
    """Event `n` is at `n` times six hours."""
    times = [START + dt.timedelta(hours=6 * n) for n in ids]
    return pa.table(
        {
            "n": list(ids),
            "y": [n % 2 for n in ids],
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "day": [time.date() for time in times],
            "device": [{"os": f"os{n}"} for n in ids],
        }
    )


def rows(path, *names, zone="UTC"):
    spec = ReadSpec(dict.fromkeys(names, "text"), FileOptions())
    files = inspect_files([str(Path(path).absolute())], spec, "data.train", zone)
    blocks = read_strictly(files, spec, 64)
    return sorted(tuple(row.values()) for block in blocks for row in block.rows.to_pylist())


def ids(path, zone="UTC"):
    return sorted(int(n) for (n,) in rows(path, "n", zone=zone))


def iceberg(schema, name="t"):
    here = Path.cwd()
    catalog = SqlCatalog("c", uri=f"sqlite:///{here}/catalog.db", warehouse=f"file://{here}")
    catalog.create_namespace_if_not_exists("db")
    return catalog.create_table(f"db.{name}", schema, location=f"file://{here}/db/{name}")


@pytest.fixture(params=["delta", "iceberg"])
def overwritten(request):
    """`db/t` by day, with events 0 to 19 and then 4 to 11. Gives the first version's name."""
    if request.param == "delta":
        for own in (range(20), range(4, 12)):
            write_deltalake("db/t", events(own), mode="overwrite", partition_by="day")
        return "0"
    table = iceberg(events([0]).schema)
    table.update_spec().add_identity("day").commit()
    table.append(events(range(20)))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    table.overwrite(events(range(4, 12)))
    return "first"


def test_every_path_to_a_table_reads_its_snapshot(overwritten):
    for path in ("db/t", "db/t/", "db", "db/*", "db/t/*", "db/t/**/*.parquet", "db/**/*.parquet"):
        assert ids(path) == list(range(4, 12)), path
    assert ids(f"db/t@{overwritten}") == list(range(20))
    assert ids(f"db/t@{overwritten}/day=2026-03-01") == [0, 1, 2, 3]
    assert ids("db/t/day=2026-03-0[13]/*.parquet") == [8, 9, 10, 11]
    assert rows("db/t/day=2026-03-02", "day", "device.os")[0] == ("2026-03-02", "os4")
    shutil.move("db/t", "moved [1]")
    assert ids("moved [1]") == list(range(4, 12))


def test_mistakes_in_a_tables_path(overwritten):
    for path, message in {
        "db/t@99": '"99". Name',
        "db/t/day=2026-03-01": "has no rows for day=2026-03-01",
        "db/t/dya=2026-03-02": "Did you mean day?",
        "db/t/2026-03-02": "its log decides",
        "db/t/ts=noon": "cannot select rows",
    }.items():
        assert message in etl_error(train=path, categorical="n")
    assert "Did you mean device.os?" in etl_error(train="db/t", categorical="device.oss")
    for file in Path("db/t").glob("**/day=2026-03-01/*.parquet"):
        file.unlink()
    assert "vacuumed" in etl_error(train=f"db/t@{overwritten}", categorical="n")


def test_without_the_extra_it_is_named(overwritten, monkeypatch):
    extra, package = ("delta", "deltalake") if overwritten == "0" else ("iceberg", "pyiceberg")
    monkeypatch.delitem(sys.modules, f"ctrflow.readers.tables.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install 'ctrflow[{extra}]'" in etl_error(train="db", categorical="n")


def test_a_zipped_table_is_not_read_as_loose_files(overwritten):
    with pytest.raises(ctrflow.UserError, match=r"holds a table in the .* Unpack it"):
        ids(shutil.make_archive("table", "zip", "db/t"))


def test_other_formats_and_damaged_logs_are_refused():
    for mark, message in {".hoodie": "is a Hudi table", "_delta_log": "cannot be read"}.items():
        Path(f"in{mark}/t", mark).mkdir(parents=True)
        pq.write_table(events(range(9)), f"in{mark}/t/part.parquet")
        for path in (f"in{mark}", f"in{mark}/t/*.parquet", f"in{mark}/*/*.parquet"):
            assert message in etl_error(train=path, categorical="n")


def test_days_are_cut_from_files_that_hold_several():
    write_deltalake("t", events(range(10)))
    write_deltalake("t", events(range(10, 20)), mode="append")
    for column in ("ts", "day"):
        assert ids(f"t/{column}=2026-03-03") == [8, 9, 10, 11]
    assert ids("t/ts=2026-03-03", zone="America/New_York") == [9, 10, 11, 12]
    assert ids("t/day=2026-03-03/y=1/device.os=os9") == [9]
    both = {"train": ["t/day=2026-03-01", "t/day=2026-03-02"], "valid": "t/day=2026-03-03"}
    encoded = run_etl(**both, categorical="n")
    assert (len(encoded.table("train")), len(encoded.table("valid"))) == (8, 4)


def test_icebergs_day_transform_reads_only_that_days_files():
    table = iceberg(events([0]).schema)
    table.append(events(range(6)))  # before the table had partitions
    table.update_spec().add_field("ts", DayTransform(), "ts_day").commit()
    table.append(events(range(6, 20)))
    shutil.rmtree("db/t/data/ts_day=2026-03-05")
    for path in ("ts=2026-03-02", "ts_day=2026-03-02", "data/ts_day=2026-03-02/*.parquet"):
        assert ids(f"db/t/{path}") == [4, 5, 6, 7]
    assert ids("db/t/ts=2026-03-03", zone="Asia/Tokyo") == [7, 8, 9, 10]


def test_icebergs_columns_are_found_by_id():
    table = iceberg(pa.schema({"a": pa.string(), "b": pa.string(), "c": pa.string()}))
    table.append(pa.table({"a": ["a1"], "b": ["b1"], "c": ["c1"]}))
    pq.write_table(pa.table({"a": ["a2"], "b": ["b2"], "c": ["c2"]}), "added.parquet")
    table.add_files([str(Path("added.parquet").absolute())])  # without field ids
    first = table.current_snapshot().snapshot_id
    table.update_schema().rename_column("a", "z").delete_column("c").commit()
    table.update_schema().add_column("c", StringType()).commit()
    table.append(pa.table({"z": ["z3"], "b": ["b3"], "c": ["c3"]}))
    expected = table.scan().to_arrow().select(["z", "b", "c"]).to_pylist()
    assert rows("db/t", "z", "b", "c") == sorted(
        tuple(value or "" for value in row.values()) for row in expected
    )
    assert ("a1", "b1", "") in rows("db/t", "z", "b", "c")
    assert rows(f"db/t@{first}", "a", "c") == [("a1", "c1"), ("a2", "c2")]
    [newest] = Path("db/t/metadata").glob(Path(table.metadata_location).name)
    shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-lost.metadata.json"))
    assert "rival metadata files" in etl_error(train="db/t", categorical="b")
    assert len(rows(newest, "b")) == 3


def test_icebergs_position_deletes_apply_and_equality_deletes_are_refused():
    table = iceberg(events([0]).schema)
    table.append(events(range(20)))
    [task] = table.scan().plan_files()

    def delete(content, columns):
        pq.write_table(pa.table(columns), path := Path(f"{content.name}.parquet").absolute())
        file = DataFile.from_args(
            content=content,
            file_path=str(path),
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=2,
            file_size_in_bytes=path.stat().st_size,
        )
        file.spec_id = 0
        with table.transaction() as change, change.update_snapshot().fast_append() as append:
            append.append_data_file(file)

    paths = [task.file.file_path, task.file.file_path, "another file"]
    delete(DataFileContent.POSITION_DELETES, {"file_path": paths, "pos": [3, 17, 5]})
    assert ids("db/t") == table.scan().to_arrow()["n"].to_pylist()
    assert set(range(20)) - set(ids("db/t")) == {3, 17}
    delete(DataFileContent.EQUALITY_DELETES, {"n": [1, 2]})
    assert "rewrite_data_files" in etl_error(train="db/t", categorical="n")


def delete_by_vector(root, deleted):
    """As the Delta protocol lays it out, since `deltalake` itself rewrites the file."""
    log = Path(root, "_delta_log")
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    [add] = [action["add"] for action in actions if "add" in action]
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(deleted).serialize()
    file = Path(root, f"deletion_vector_{uuid.uuid4()}.bin").absolute()
    size, checksum = struct.pack(">i", len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    file.write_bytes(b"\1" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    lines = [{"remove": remove}, {"add": add | {"deletionVector": vector}}]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, lines)))


def test_deltas_deletion_vectors_apply():
    table = events(range(20)).append_column("site", pa.array(["a b/%"] * 20))
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake("a t", table, partition_by="site", configuration=settings)
    delete_by_vector("a t", [0, 9, 17])
    assert ids("a t") == sorted(pa.table(DeltaTable("a t").scan())["n"].to_pylist())
    assert set(range(20)) - set(ids("a t")) == {0, 9, 17}
    assert set(rows("a t", "site")) == {("a b/%",)}
    assert ids("a t@0") == list(range(20))


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_deltas_column_mapping_and_new_columns(mode):
    write_deltalake(
        "t", events([1]), partition_by="day", configuration={"delta.columnMapping.mode": mode}
    )
    assert rows("t/ts=2026-03-01", "n", "device.os", "day") == [("1", "os1", "2026-03-01")]
    if mode == "none":
        newer = events([2]).append_column("new", pa.array(["x"]))
        write_deltalake("t", newer, mode="append", schema_mode="merge")
        assert rows("t", "n", "new") == [("1", ""), ("2", "x")]


def test_a_dated_run_records_its_versions_and_predict_and_init_read_tables(cli, mlflow_client):
    logs = shop_logs(1200).drop(columns="p")
    logs["day"] = [dt.date(2026, 3, 1 + at % 4) for at in range(len(logs))]
    logs["row"], logs["device"] = range(len(logs)), [{"os": own} for own in logs.pop("user")]
    write_deltalake("logs", pa.table(logs))
    write_deltalake("logs", pa.table(logs), mode="overwrite")
    items = pa.table({"item": logs["item"].unique()[:20], "kg": [1.5] * 20})
    side = iceberg(items.append_column("day", pa.array(["x"] * 20)).schema)
    side.update_spec().add_identity("day").commit()
    for day in ("2026-02-01", "2026-03-03"):
        side.append(items.append_column("day", pa.array([day] * 20)))
    data = {"train": "logs/day={date}", "valid": "logs/day={date}", "label": "y"}
    data |= {"categorical": ["device.os", "item"], "dense": "kg"}
    data["joins"] = [{"path": "db/t/day={date}", "key": "item", "take": "kg"}]
    config = write_config(name="lakehouse", data=data, daily={"train_days": 3}, models={"m": SMALL})
    said = cli("run", config, "--out", "out")
    assert "date is 2026-03-05" in said
    assert "900 train, 300 valid" in said
    plan = read("out/plan.json")
    assert plan["inputs"]["train"][0]["source"]["part"]["snapshot"] == "Delta version 1"
    tags = mlflow_client.get_run(plan["mlflow_run_id"]).data.tags
    assert tags["ctrflow.table.train"] == f"Delta version 1 of {Path('logs').absolute()}"
    assert str(side.current_snapshot().snapshot_id) in tags["ctrflow.table.joins.0"]

    stage("predict", "out", "logs/day=2026-03-02", "-o", "s.parquet", "--keep", "row")
    scored = pd.read_parquet("s.parquet")
    assert list(scored["row"]) == list(range(1, 1200, 4))
    for frame in (logs, pa.table(logs)):
        assert ctrflow.load_model("out").predict(frame)[1::4] == pytest.approx(
            scored["score"], abs=1e-6
        )
    cli("init", "logs", "-o", "first.yaml")
    assert "device.os" in yaml.safe_load(Path("first.yaml").read_text())["data"]["categorical"]


def test_airflow_waits_for_a_days_commit_and_not_for_its_files():
    from airflow.sdk.exceptions import TaskDeferred

    from ctrflow_airflow.sensors import DaySensor

    write_deltalake("t", events(range(8)), partition_by="day")
    DeltaTable("t").delete("day = '2026-03-02'")
    data = {"train": "t/day={date}", "label": "y", "categorical": "n"}
    sensor = DaySensor(task_id="wait", config=str(write_config(data=data)))
    with pytest.raises(TaskDeferred) as deferred:
        sensor.execute({"logical_date": START + dt.timedelta(2)})
    write_deltalake("t", events([5]), mode="append")
    assert asyncio.run(anext(deferred.value.trigger.run())).payload == {"problem": None}
