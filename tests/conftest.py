import os
import sqlite3
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ctrflow.startup import tune_process

tune_process()
pytest.register_assert_rewrite("recipe_support", "support", "training_support")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Tests run two at a time, and threads that wait for each other on shared cores are very slow.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One embedded MLflow store for the session, and never the user's."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTRFLOW_HOME", str(folder))
        patch.setenv("AIRFLOW_HOME", str(folder / "airflow-unused"))
        patch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("MLFLOW_REGISTRY_URI", raising=False)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def sqlite_without_fsync():
    """Waiting for the disk at each of MLflow's commits would take a third of a small stage."""
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "connect")
    def do_not_wait(connection, _):
        if isinstance(connection, sqlite3.Connection):
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE")


@pytest.fixture(scope="session", autouse=True)
def one_onnx_registry():
    """torch builds its table of ONNX operators for each export, which is half of a small one."""
    if "torch" in sys.modules:  # so that a few light tests stay light
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["arrow", "kernels"])
def either_parser(request, monkeypatch):
    """Small files take the way of large ones too."""
    if request.param == "kernels":
        monkeypatch.setattr("ctrflow.readers.kernels._LEAST_BYTES", 0)


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CTRFLOW_TEST_DATA", default))
    if not (folder / "ml-latest-small").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no real data sets in {folder}; see docs/reference/development.md")
    return folder


@pytest.fixture(scope="session")
def mlflow_client(home):
    from mlflow import MlflowClient

    uri = f"sqlite:///{home}/mlflow.db"
    return MlflowClient(uri, uri)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, checks its exit status, and returns all it printed."""
    from ctrflow.cli import main

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert actual == status, captured.err
        return captured.err + captured.out

    return run
