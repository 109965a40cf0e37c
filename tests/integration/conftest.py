import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from ctrflow import storage
from support import wait_until

LONGEST = {
    "test_benchmarks",
    "test_daily_airflow",
    "test_horovod",
    "test_large_tables",
    "test_pods",
    "test_published_recipes",
    "test_remote",
}
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_ports = iter(range(21_000 + 500 * _worker, 21_500 + 500 * _worker))


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.integration)
    # So that no long file is left for the end, with the other worker idle.
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture
def free_port():
    """Below the range that outgoing connections take, and never twice."""

    def find():
        for port in _ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", port))
                return port
        raise AssertionError("no port is free")

    return find


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a server, waits for its port, and ends it and its children after the test."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    started = []

    def launch(*command, port=None, **environment):
        log = tmp_path / f"server-{len(started)}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=stream,
                stderr=subprocess.STDOUT,
                env=os.environ | environment,
                start_new_session=True,
            )
        started.append(process)

        def is_listening():
            assert process.poll() is None, log.read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        if port:
            wait_until(is_listening)
        return process

    yield launch
    for process in reversed(started):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            process.terminate()
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def side_environment():
    def find(name):
        folder = storage.cache() / name
        assert (folder / ".built").is_file(), f"run: make {name}"
        return folder / "bin"

    return find


@pytest.fixture
def triton(start, free_port, side_environment):
    """Starts a real Triton server on a repository."""
    programs = side_environment("triton")

    def launch(repository, *options):
        ports = {"http": free_port(), "grpc": free_port()}
        options = [*options, "--allow-metrics=false", "--exit-timeout-secs=1"]
        for protocol, port in ports.items():
            options += [f"--{protocol}-address=127.0.0.1", f"--{protocol}-port={port}"]
        server = [programs / "tritonserver", "--model-repository", repository, *options]
        process = start(*server, port=ports["http"], PYTHONDONTWRITEBYTECODE="")

        def ask(protocol, model, frames):
            requests = [frame.to_dict("list") for frame in frames]
            Path("requests.json").write_text(json.dumps(requests))
            client = [programs / "python", Path(__file__).with_name("triton_client.py"), protocol]
            arguments = [f"127.0.0.1:{ports[protocol]}", model, "requests.json"]
            return json.loads(subprocess.check_output(client + arguments))

        return SimpleNamespace(ask=ask, url=f"http://127.0.0.1:{ports['http']}", process=process)

    return launch


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "install Chromium"
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=chromium)
        yield opened.new_context(viewport={"width": 1280, "height": 900})
        opened.close()


@pytest.fixture
def s3(start, free_port, monkeypatch):
    import s3fs

    port = free_port()
    start(sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port, port=port)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "not-to-be-stored",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    files = s3fs.S3FileSystem()
    files.mkdir("bucket")
    return files
