"""What a real S3 server does that no other file system shows."""

import gzip
import io
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ctrflow import storage
from ctrflow.artifacts.lease import HeldError, lease
from support import DAILY, SHOP, day, run_etl, shop_logs, write_config, write_days


def test_the_sensor_waits_for_more_than_a_folders_marker(s3):
    from airflow.sdk.exceptions import TaskDeferred

    from ctrflow_airflow.sensors import DaySensor

    def add(name, content=b""):
        s3.call_s3("put_object", Bucket="bucket", Key=f"logs/{day(1)}/{name}", Body=content)

    data = DAILY | {"train": "s3://bucket/logs/{date}"}
    sensor = DaySensor(task_id="wait", config=str(write_config(data=data, daily={"date": day(2)})))
    patterns = [f"s3://bucket/logs/{day(1)}{end}" for end in ("", "/", "/*", "/**", "*")]
    for marker in ("", "hour=0/", "hour=1_$folder$", "_SUCCESS"):
        add(marker)
        with pytest.raises(TaskDeferred):
            sensor.execute({})
        assert not list(filter(storage.matches, patterns))
    add("hour=0/part.csv", b"y\n1\n")
    assert sensor.execute({}) is None
    assert all(map(storage.matches, patterns))
    assert list(storage.files_under(storage.locate(patterns[0]))) == ["_SUCCESS", "hour=0/part.csv"]


@pytest.fixture
def fetched(s3, monkeypatch):
    """The bytes that the server has sent, and the requests for them, by key."""
    call, sent, requests = type(s3)._call_s3, Counter(), Counter()

    async def counting(files, method, *arguments, **options):
        response = await call(files, method, *arguments, **options)
        if method == "get_object":
            sent[options["Key"]] += response["ContentLength"]
            requests[options["Key"]] += 1
        return response

    monkeypatch.setattr(type(s3), "_call_s3", counting)
    type(s3).clear_instance_cache()
    return sent, requests


@pytest.mark.parametrize("name", ["logs.csv", "logs.csv.gz", "logs.parquet"])
def test_an_input_is_fetched_about_once(s3, fetched, cli, name):
    logs, random, stored = shop_logs(30_000), np.random.default_rng(0), io.BytesIO()
    logs["page"] = [random.bytes(400).hex() for _ in range(len(logs))]
    if name.endswith("parquet"):
        logs.to_parquet(stored, row_group_size=5000)
    else:
        text = logs.to_csv(index=False).encode()
        stored.write(gzip.compress(text, 1) if name.endswith("gz") else text)
    s3.pipe(f"bucket/{name}", stored.getvalue())
    data = SHOP | {"train": f"s3://bucket/{name}", "categorical": ["user", "item", "page"]}
    model = {"architecture": "logistic", "epochs": 1}
    write_config(name="fetched", data=data, etl={"partition_size": "4MB"}, models={"m": model})
    cli("run" if name == "logs.csv" else "etl", "config.yaml")
    sent, requests = fetched
    assert 0.95 < sent[name] / stored.tell() < 1.2
    assert requests[name] < 60


def test_days_on_s3_are_reused_unless_they_were_corrected(s3, cli):
    write_days([1, 2, 3, 4], rows=200)
    s3.put("logs", "bucket/logs", recursive=True)
    data = DAILY | {"train": "s3://bucket/logs/{date}.csv"}
    write_config(name="remote-days", data=data, daily={"train_days": 2})
    cli("etl", "config.yaml", f"--date={day(4)}", "--out=s3://bucket/runs/4")
    corrected = s3.cat(path := f"bucket/logs/{day(2)}.csv").replace(b"\n0,", b"\n1,", 1)
    s3.pipe(path, corrected)
    output = cli("etl", "config.yaml", f"--date={day(5)}", "--out=s3://bucket/runs/5")
    assert "reused 1 of 3 days" in output
    cli("etl", "config.yaml", f"--date={day(5)}", "--out=cold", "--set=etl.cache=false")
    for name in ("dataset.json", "profile.json", "train/part-000000.parquet"):
        assert s3.cat(f"bucket/runs/5/etl/{name}") == Path("cold/etl", name).read_bytes()


def test_a_lease_is_refused_while_it_beats_and_is_free_after(s3, monkeypatch):
    monkeypatch.setattr("ctrflow.artifacts.lease._SECONDS_BETWEEN_BEATS", 0.5)
    path = storage.locate("s3://bucket/publishing.lock")
    for _ in range(2):
        with lease(path), pytest.raises(HeldError), lease(path):
            pass
    s3.invalidate_cache()
    assert s3.find("bucket") == ["bucket/publishing.lock.2"]


def test_tables_that_were_copied_to_s3(s3):
    import pyarrow as pa
    from deltalake import write_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    old, new = (pa.table({"y": [0, 1] * 10, "n": [n] * 20, "site": ["a b"] * 20}) for n in "on")
    catalog = SqlCatalog("c", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", old.schema, location=Path("iceberg").absolute().as_uri())
    for rows in (old, new):
        write_deltalake("delta", rows, mode="overwrite", partition_by="site")
        table.overwrite(rows)
    for name in ("delta", "iceberg"):
        s3.put(name, f"bucket/lake/{name}", recursive=True)
        shutil.rmtree(name)
    for path in ("lake", "lake/delta/site=a b", "lake/iceberg/**/*.parquet"):
        assert run_etl(train=f"s3://bucket/{path}", categorical="n").vocabulary("n") == ["n"]
