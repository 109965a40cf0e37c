"""What the models need from this machine, checked before any heavy work."""

import shlex
from importlib.util import find_spec

from ctrflow import progress, storage
from ctrflow.config import Config, ModelConfig
from ctrflow.config.model_checks import plugin_problems, sharding_problems
from ctrflow.errors import UserError
from ctrflow.models.plugins import check_plugin
from ctrflow.serving.saved_model_copy import refuse_foreign_folder
from ctrflow.training.launchers import led_launch
from ctrflow.training.pytorch.start import require_torchrec
from ctrflow.training.tensorflow import environment
from ctrflow.training.tensorflow.cluster import Cluster

# By command, the package of each module that a side environment may lack.
_PACKAGES = {
    "etl": {"distributed": "dask[distributed]", "numba": "numba"},
    "evaluate": {"torch": "torch"},
    "export": {name: name for name in ("torch", "onnx", "onnxruntime", "onnxscript")},
}
_PACKAGES["search"] = _PACKAGES["etl"]
_PACKAGES["run"] = _PACKAGES["etl"] | _PACKAGES["export"]


def inspect_architectures(config: Config) -> dict[str, str]:
    """A digest of the code of each model whose architecture is the user's own."""
    digests = {}
    for name, model in config.models.items():
        if model.is_plugin:
            digests[name] = check_plugin(model.architecture, model.options)
            for problem in plugin_problems(f"models.{name}", model, config.input_counts(name)):
                raise UserError(problem)
    return digests


def check_machine(config: Config, command: str, names: list[str]) -> None:
    """For a command, and the models that it is about."""
    needed = dict(_PACKAGES.get(command, {}))
    trained = names if command in ("run", "search", "train") else []
    if any(config.models[name].backend == "torch" for name in trained):
        needed |= {"torch": "torch", "numba": "numba"}
    if any(config.models[name].search for name in trained) or command == "search":
        needed |= {"optuna": "optuna"}
    if missing := [package for module, package in needed.items() if not find_spec(module)]:
        raise UserError(
            f"ctrflow {command} needs packages that this Python lacks. Run it in another "
            f"environment, or run: pip install {shlex.join(missing)}"
        )
    for name in trained:
        _check_model(name, config.models[name], config.tables)


def _check_model(name: str, model: ModelConfig, tables: list[str]) -> None:
    key, launch = f"models.{name}", led_launch()
    if launch and model.engine != launch.engine:
        setting = "backend: torch" if launch.engine == "torch" else "distribution: horovod"
        raise UserError(
            f"{launch.launcher} cannot train model {name}, which lacks {setting}. Set that, or "
            "choose other models with `ctrflow train --model`."
        )
    if launch and model.search:
        raise UserError(
            f"{key}.search cannot run under {launch.launcher}, whose ranks end with a trial that "
            "fails. Run `ctrflow search` by itself, and put the winner's settings in its place."
        )
    if launch and model.workers not in (1, launch.ranks):
        progress.warn(
            f"{key}.workers has no effect: {launch.launcher} started {launch.ranks} ranks."
        )
    if model.backend == "torch" and (launch or model.workers > 1):
        for problem in sharding_problems(key, model, tables):
            raise UserError(problem)
        if tables:
            require_torchrec(name)
    if model.backend == "torch" and model.device == "cuda":
        from ctrflow.training.pytorch.model import choose_device

        choose_device(model.device)
    if model.engine == "tpu":
        environment.tpu_address(name, model)
    if model.engine == "parameter_server":
        Cluster.from_environment()
    if model.backend == "tensorflow" or model.saved_model:
        environment.find_interpreter(name, model)
    if isinstance(model.saved_model, str):
        refuse_foreign_folder(storage.locate(model.saved_model), key)
