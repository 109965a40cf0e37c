"""`ctrflow doctor`: check a config against this environment, and change nothing."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.config import Config
from ctrflow.config.data import Synthetic
from ctrflow.config.loading import CONFIG_IN_ENVIRONMENT, frozen_text
from ctrflow.config.remote import absent_pool, pool_problems, too_few_slots
from ctrflow.config.scheduling import DEFAULT_POOL
from ctrflow.daily.days import last_days
from ctrflow.errors import StageError, UserError
from ctrflow.planning.inputs import inspect_inputs
from ctrflow.planning.requirements import check_machine, inspect_architectures
from ctrflow.serving.triton_server import TritonServer

Diagnosis = tuple[str, bool, str]  # what was checked, whether it is in order, and a sentence
_SECONDS_TO_WAIT = 120


def examine(config: Config, out: UPath) -> Iterator[Diagnosis]:
    checks: dict[str, Callable[[], str]] = {
        "packages": partial(_machine, config, None),
        **{f"model {name}": partial(_machine, config, name) for name in config.models},
        "inputs": partial(_inputs, config, out),
        "run folder": partial(_writable, out),
        "tracking": partial(_tracking, config),
    }
    if runs := config.airflow.runs:
        checks["airflow.runs"] = lambda: _writable(storage.locate(runs))
    if repository := config.promotion.repository:
        checks["repository"] = lambda: _writable(storage.locate(repository))
    if address := config.promotion.triton:
        checks["triton"] = lambda: f"version {TritonServer(address, 10).version()} at {address}"
    if config.pools or any(model.pool for model in config.models.values()):
        checks["pools"] = partial(_pools, config)
    for name, check in checks.items():
        try:
            yield name, True, check()
        except (UserError, StageError) as error:
            yield name, False, str(error)


def examine_interpreter(config: Config, model: str | None) -> str:
    """For one model's training, or else for the other stages."""
    if model is None:
        for command in ("etl", "export"):
            check_machine(config, command, [])
        return "the ETL's and the export's are installed"
    check_machine(config, "train", [model])
    inspect_architectures(config)
    settings = config.models[model]
    if settings.backend != "torch":
        from ctrflow.training.tensorflow import environment

        wants_gpu = settings.device == "cuda" or (settings.pool, settings.device) == ("gpu", "auto")
        if wants_gpu and not environment.count_gpus(environment.find_interpreter(model, settings)):
            raise UserError(f"TensorFlow finds no GPU. {environment.INSTALL_FOR_GPU}")
        return f"TensorFlow is there, for distribution: {settings.engine}"
    from ctrflow.training.pytorch.model import choose_device

    device = choose_device(settings.device, 0, settings.workers).type
    if settings.pool == "gpu" and device == "cpu":
        raise UserError(
            "It is in the pool gpu, and torch finds no GPU. Install a CUDA build of torch and "
            "NVIDIA's driver, map pools.gpu to other machines, or use the pool cpu."
        )
    return f"torch trains it on {device}, with {settings.workers} worker(s)"


def _machine(config: Config, model: str | None) -> str:
    name = (model and config.models[model].pool) or DEFAULT_POOL
    if (pool := config.pool(name)).is_remote:
        return f"not checked: pool {name} runs on other machines"
    if pool.python is None:
        return examine_interpreter(config, model)
    command = ["-m", "ctrflow", "doctor", f"env:{CONFIG_IN_ENVIRONMENT}", f"--only={model or ''}"]
    done = _run([pool.python, "-P", *command], {CONFIG_IN_ENVIRONMENT: frozen_text(config)})
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or ["it failed"])[-1].removeprefix("error: ")
        raise UserError(f"With {pool.python}: {reason}\nFix that, or change pools.{name}.python.")
    return f"with {pool.python}, {done.stdout.strip()}"


def _inputs(config: Config, out: UPath) -> str:
    if any(isinstance(getattr(config.data, s), Synthetic) for s in ("train", "valid", "test")):
        return "synthetic"
    days = last_days(config.data, config.daily) if config.data.is_dated else None
    inputs = inspect_inputs(config, RunFolder(out), days)
    sizes = [file.source.size for files in inputs.values() for file in files]
    span = f", {days.train[0]} to {days.newest}" if days else ""
    return f"{len(sizes)} file(s), {progress.size(sum(sizes))}{span}, with all columns"


def _writable(folder: UPath) -> str:
    with storage.reaching(folder):
        nearest = folder
        if storage.is_local(folder):
            nearest = next(path for path in (folder, *folder.parents) if path.exists())
        probe = nearest / f".ctrflow-{uuid.uuid4().hex}"
        probe.write_bytes(b"")
        probe.unlink()
    return f"{storage.shown(folder)} can be written"


def _tracking(config: Config) -> str:
    from ctrflow.tracking.registry import Registry

    registry = Registry.of(config)
    store = registry.store
    if config.promotion.to != "none":
        registry.require_aliases()
    for database in (store.database, store.registry_database):
        if database and not database.exists():
            _writable(UPath(database.parent))
            return f"sqlite:///{database} will be created"
    state = registry.alias_state()
    aliases = "".join(f"; the {alias} is version {n}" for alias, n in state.aliases.items())
    uris = dict.fromkeys([store.public_uri, store.public_registry_uri])
    hold = "; promotion is on hold" if state.hold else ""
    return f"{' with the registry '.join(uris)} answers{aliases}{hold}"


def _pools(config: Config) -> str:
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    problems = list(pool_problems(config, config.airflow.runs or str(storage.home() / "runs"), uri))
    pods = [pool.kubernetes for pool in config.pools.values() if pool.kubernetes]
    if pods and find_spec("airflow") and not find_spec("kubernetes"):
        problems.append("Pods need: pip install apache-airflow-providers-cncf-kubernetes")
    for template in (pod.template for pod in pods if pod.template):
        if not os.path.isfile(template):
            problems.append(f"The pod template {template} does not exist. Fix its path.")
    slots = _airflow_pool_slots()
    for name, model in config.models.items():
        if slots is None or model.pool in (None, DEFAULT_POOL):
            continue
        who = f"model {name}"
        if model.pool not in slots:
            problems.append(absent_pool(model.pool, model.workers, who))
        elif 0 <= slots[model.pool] < model.workers:
            problems.append(too_few_slots(model.pool, slots[model.pool], model.workers, who))
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))
    airflow = "no Airflow was found to ask" if slots is None else "Airflow has the pools"
    return f"the config is in order; {airflow}"


def _airflow_pool_slots() -> dict[str, int] | None:
    """Of the Airflow that the environment names, or else of `ctrflow up`'s."""
    own = storage.home() / "airflow"
    is_named = {"AIRFLOW_HOME", "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"} & os.environ.keys()
    if not find_spec("airflow") or not (is_named or (own / "airflow.db").is_file()):
        return None
    command = [sys.executable, "-m", "airflow", "pools", "list", "--output=json"]
    done = _run(command, {} if is_named else {"AIRFLOW_HOME": str(own)})
    lines = [line for line in done.stdout.splitlines() if line.startswith("[{")]
    return {pool["pool"]: int(pool["slots"]) for pool in json.loads(lines[-1])} if lines else None


def _run(command: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=_SECONDS_TO_WAIT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{command[0]} cannot be run: {error}. Check its path.") from None
