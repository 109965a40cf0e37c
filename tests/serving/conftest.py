"""One run with every kind of feature by today's code, and one by release 1's."""

import os
import subprocess
import sys

import pytest

import ctrflow
from compatibility.releases import RELEASES
from support import write_every_feature

SETTINGS = {"models.main.embedding_dim": 16, "models.main.bottom_mlp": [16], "name": "served"}


@pytest.fixture(scope="session")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    ctrflow.run(write_every_feature(folder), folder / "out", SETTINGS)
    return folder


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release_1")
    write_every_feature(folder)
    script = f"import ctrflow; ctrflow.run('config.yaml', 'out', {SETTINGS | {'name': 'first'}})"
    environment = {"PYTHONPATH": str(RELEASES[0].source() / "pipeline"), "NUMBA_OPT": "0"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | environment, check=True
    )
    return folder
