"""`ctrflow up`: Airflow and MLflow on loopback, until Ctrl-C."""

import json
import os
import secrets
import signal
import socket
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ctrflow import storage
from ctrflow.config import Config, load_config
from ctrflow.config.loading import config_files
from ctrflow.config.remote import pool_problems
from ctrflow.config.scheduling import DEFAULT_POOL
from ctrflow.errors import StageError, UserError
from ctrflow.progress import say, warn
from ctrflow.resources import usable_cores
from ctrflow_airflow import own_airflow
from ctrflow_airflow.gpus import visible_gpus
from ctrflow_airflow.process import StageProcess

_HOST = "127.0.0.1"
_SECONDS_TO_START = 300
_DAG_FILE = '''\
"""Written by `ctrflow up`: an Airflow DAG for each config."""

import os

from ctrflow_airflow.factory import build_dags

globals().update(build_dags(os.environ["CTRFLOW_CONFIGS"]))
'''


class _Service:
    def __init__(self, home: Path, name: str, *command: str) -> None:
        self.name, self.log, self.status = name, home / f"{name}.log", 0
        self.process = StageProcess([sys.executable, "-P", "-m", *command])
        self.thread = threading.Thread(target=self._follow)
        self.thread.start()

    def failure(self) -> StageError:
        return StageError(f"{self.name} has ended with status {self.status}. See {self.log}")

    def _follow(self) -> None:
        with self.log.open("w", buffering=1) as log:
            self.status = self.process.follow(lambda line: print(line, file=log))


class _Services:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._running: list[_Service] = []

    def start(self, name: str, *command: str) -> None:
        self._running.append(_Service(self._home, name, *command))

    def run(self, name: str, *command: str) -> None:
        self.start(name, *command)
        self._running[-1].thread.join()
        if (done := self._running.pop()).status:
            raise done.failure()

    def wait_for(self, url: str | None) -> None:
        """With None, until a service ends."""
        deadline = time.monotonic() + _SECONDS_TO_START
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while url is None or time.monotonic() < deadline:
            for service in self._running:
                if not service.thread.is_alive():
                    raise service.failure()
            with suppress(OSError):
                if url:
                    direct.open(url, timeout=5).close()
                    return
            time.sleep(0.5)
        raise StageError(f"{url} does not answer. See the logs in {self._home}")

    def stop(self) -> None:
        """The tasks first, which still report to the two servers as they end."""
        servers = [service for service in self._running if service.name in ("api", "mlflow")]
        for group in ([service for service in self._running if service not in servers], servers):
            for service in group:
                service.process.stop()
            for service in group:
                service.thread.join()


def main(configs: str, airflow_port: int, mlflow_port: int) -> None:
    os.environ.pop("MLFLOW_REGISTRY_URI", None)  # its runs belong in its own MLflow's registry
    loaded = list(_load(configs))
    for option, port in (("--airflow-port", airflow_port), ("--mlflow-port", mlflow_port)):
        _refuse_taken(option, port)
    airflow, mlflow = (f"http://{_HOST}:{port}" for port in (airflow_port, mlflow_port))
    home = own_airflow.enter()
    with _single_instance(home), ExitStack() as stack:
        password = _configure(home, configs, airflow, airflow_port, mlflow)
        services = _Services(home)
        stack.callback(services.stop)
        stack.callback(_ignore_signals)
        say(f"Starting. The logs are in {home}")
        services.start("mlflow", "mlflow", "server", *_mlflow_options(mlflow_port))
        services.run("migrate", "airflow", "db", "migrate")
        services.start("api", "airflow", "api-server")
        storage.write_json(home / "pools.json", pools := _pools(loaded))
        services.run("pools", "airflow", "pools", "import", str(home / "pools.json"))
        services.start("dag-processor", "airflow", "dag-processor")
        services.wait_for(f"{mlflow}/health")
        services.wait_for(f"{airflow}/api/v2/version")  # or the first tasks would fail
        for name in ("scheduler", "triggerer"):
            services.start(name, "airflow", name, "--skip-serve-logs")
        sizes = ", ".join(f"{name} ({pool['slots']})" for name, pool in pools.items())
        print(f"\nAirflow  {airflow}  (user admin, password {password})")
        print(f"MLflow   {mlflow}  (choose Model training at its top left)")
        print(f"DAGs     {', '.join(config.name for config in loaded) or 'none yet'}")
        print(f"Pools    {sizes}\n\nCtrl-C stops both.", flush=True)
        services.wait_for(None)


def _load(configs: str) -> Iterator[Config]:
    if not (paths := config_files(configs)):
        warn(f"{configs} holds no YAML file yet. Try: ctrflow recipes demo > demo.yaml")
    for path in paths:
        try:
            config = load_config(path)
            runs = config.airflow.runs or str(storage.home() / "runs")
            for problem in pool_problems(config, runs, config.tracking.uri):
                raise UserError(f"{path}: {problem}")
            yield config
        except UserError as error:
            warn(str(error))


def _refuse_taken(option: str, port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except (OSError, OverflowError) as error:
            raise UserError(
                f"Port {port} cannot be used: {error}. Pass another {option}."
            ) from None


@contextmanager
def _single_instance(home: Path) -> Iterator[None]:
    try:
        lock = FileLock(home / "up.lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"ctrflow up is already running in {home}. Stop it, or set another CTRFLOW_HOME."
        ) from None
    with lock:
        yield


def _configure(home: Path, configs: str, airflow: str, port: int, mlflow: str) -> str:
    """Returns the password, which is made once."""
    storage.write_text(home / "dags/ctrflow_dags.py", _DAG_FILE)
    passwords = home / "passwords.json"
    if not passwords.is_file():
        passwords.touch(0o600)
        passwords.write_text(json.dumps({"admin": secrets.token_hex(12)}))
    settings = {
        "API__HOST": _HOST,
        "API__PORT": str(port),
        "API__BASE_URL": airflow,
        "CORE__EXECUTION_API_SERVER_URL": f"{airflow}/execution/",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "CORE__PARALLELISM": str(max(usable_cores(), 4)),  # each idle worker takes memory
        "DATABASE__SQL_ALCHEMY_CONN": os.environ.get("CTRFLOW_AIRFLOW_DATABASE"),
    }
    os.environ.update({f"AIRFLOW__{key}": value for key, value in settings.items() if value})
    os.environ.update(
        CTRFLOW_CONFIGS=configs,
        MLFLOW_TRACKING_URI=mlflow,
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",  # it would take 3 GB
        MLFLOW_MODEL_CATALOG_URI="",
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        no_proxy=",".join(filter(None, [os.environ.get("no_proxy"), _HOST])),
    )
    return str(json.loads(passwords.read_text())["admin"])


def _mlflow_options(port: int) -> list[str]:
    """The store that the command line uses by default, so that its runs show too."""
    return [
        *(f"--host={_HOST}", f"--port={port}", "--workers=1", "--no-serve-artifacts"),
        f"--backend-store-uri=sqlite:///{storage.home() / 'mlflow.db'}",
        f"--default-artifact-root={storage.home() / 'mlartifacts'}",
    ]


def _pools(configs: list[Config]) -> dict[str, storage.Json]:
    defaults = {"cpu": usable_cores(), "gpu": len(visible_gpus()) or 1, "tpu": 1}
    declared: dict[str, int] = {}
    for config in configs:
        for name, pool in config.pools.items():
            if name != DEFAULT_POOL:
                defaults.setdefault(name, 1)
            if pool.slots:
                name = "default_pool" if name == DEFAULT_POOL else name
                declared[name] = max(declared.get(name, 0), pool.slots)
    return {
        name: {"slots": slots, "description": "ctrflow: a slot a worker"}
        for name, slots in (defaults | declared).items()
    }


def _ignore_signals() -> None:
    say("Stopping.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    for _number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(_number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except (UserError, StageError) as problem:
        say(f"error: {problem}")
        sys.exit(2 if isinstance(problem, UserError) else 1)
