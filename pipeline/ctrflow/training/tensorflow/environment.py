"""What a TensorFlow model needs outside ctrflow: an interpreter, and perhaps a TPU's address."""

import os
import shlex
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from ctrflow import storage
from ctrflow.config import ModelConfig
from ctrflow.config.backend_checks import TPU_FORMS, is_tpu_address
from ctrflow.errors import UserError, listed, quoted
from ctrflow.training.interpreter import Interpreter

# Beside TensorFlow, a worker imports these. Each module's package follows it.
_PACKAGES = {name: name for name in ("tensorflow", "pyarrow", "pydantic", "rich", "safetensors")}
_PACKAGES |= {"upath": "universal-pathlib", "yaml": "pyyaml"}
_LIST_MISSING = (
    "import sys, importlib.util as u; assert sys.version_info >= (3, 11); "
    "print(*(name for name in sys.argv[1:] if not u.find_spec(name)))"
)
# Only Horovod needs Keras 3, which takes a third of TensorFlow's import.
_WITHOUT_KERAS = {"TF_USE_LEGACY_KERAS": "1"}
_INSTALL_HOROVOD = (
    "Horovod builds against no TensorFlow after 2.18, so it has an interpreter of its own. In a "
    "ctrflow checkout, run:\n  make horovod\nor name an interpreter that has it as {key}.python."
)


def find_interpreter(name: str, config: ModelConfig) -> Interpreter:
    key, needs_horovod = f"models.{name}", config.engine == "horovod"
    python = config.python or sys.executable
    built = storage.cache() / "horovod/bin/python"
    if needs_horovod and not config.python and not find_spec("horovod") and built.is_file():
        python = str(built)
    modules = (*_PACKAGES, "horovod") if needs_horovod else tuple(_PACKAGES)
    if python == sys.executable:
        missing = [module for module in modules if not find_spec(module)]
    else:
        missing = _missing_elsewhere(python, modules, key)
    if "horovod" in missing:
        raise UserError(f"Model {name} needs Horovod. {_INSTALL_HOROVOD.format(key=key)}")
    if packages := [_PACKAGES[module] for module in missing]:
        command = shlex.join([python, "-m", "pip", "install", *packages])
        raise UserError(f"Model {name} needs {listed(packages)}. Run:\n  {command}")
    is_noisy = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    return Interpreter(python, is_noisy, {} if needs_horovod else _WITHOUT_KERAS)


def tpu_address(name: str, config: ModelConfig) -> str:
    address = config.tpu or os.environ.get("TPU_NAME")
    if not address:
        raise UserError(
            f"Model {name} trains on a TPU, but has no address, and ctrflow never searches for "
            f"one. Set models.{name}.tpu or TPU_NAME to {TPU_FORMS}."
        )
    if not is_tpu_address(address):
        raise UserError(
            f"TPU_NAME is {quoted(address)}. Names are never looked up, so set it or "
            f"models.{name}.tpu to {TPU_FORMS}."
        )
    return address


@cache
def _missing_elsewhere(python: str, modules: tuple[str, ...], key: str) -> list[str]:
    command = [python, "-E", "-P", "-c", _LIST_MISSING, *modules]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise UserError(
            f"{python} does not run as Python 3.11 or later. Set {key}.python to one that does."
        ) from None
    return [module for module in done.stdout.decode().split() if module in modules]
