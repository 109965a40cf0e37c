"""What a real S3 server does that no other file system shows."""

import pytest

from ctrflow import storage
from ctrflow.artifacts.lease import HeldError, lease
from support import DAILY, day, write_config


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


def test_a_lease_is_refused_while_it_beats_and_is_free_after(s3, monkeypatch):
    monkeypatch.setattr("ctrflow.artifacts.lease._SECONDS_BETWEEN_BEATS", 0.5)
    path = storage.locate("s3://bucket/publishing.lock")
    for _ in range(2):
        with lease(path), pytest.raises(HeldError), lease(path):
            pass
    s3.invalidate_cache()
    assert s3.find("bucket") == ["bucket/publishing.lock.2"]
