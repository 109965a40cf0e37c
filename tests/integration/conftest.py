import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from ctrflow import storage
from support import wait_until


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.integration)


@pytest.fixture
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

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
