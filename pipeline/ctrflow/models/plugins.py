"""A user's own architecture, named `package.module:Class` or `file.py:Class`."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from ctrflow.errors import UserError
from ctrflow.models.spec import ModelSpec
from ctrflow.storage import Json

_PROBE_ROWS = 3


def check_plugin(name: str, options: Json) -> str:
    """Returns a digest of the class's source file, so that an edit trains the model again."""
    kind = _load(name)
    try:
        inspect.signature(kind.__init__).bind(None, 0, [], **options)
    except TypeError as error:
        raise UserError(
            f"The architecture {name} is built as {kind.__name__}(dense, widths, **options), which "
            f"fails: {error}. Change its __init__, or the model's options."
        ) from None
    return _digest(Path(inspect.getfile(kind)))


def build_plugin(spec: ModelSpec) -> nn.Module:
    name, dense, widths = spec.architecture.name, len(spec.features.dense), spec.vector_widths
    kind = _load(name)
    try:
        network = kind(dense, widths, **spec.architecture.options)
        with torch.no_grad():
            inputs = torch.zeros(_PROBE_ROWS, dense), torch.zeros(_PROBE_ROWS, sum(widths))
            output = network.eval()(*inputs)
    except Exception as error:
        own = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == inspect.getfile(kind)
        ]
        place = f"{own[-1].filename}, line {own[-1].lineno}" if own else name
        raise UserError(
            f"{place}: {type(error).__name__}: {error}\nThe architecture fails on {dense} dense "
            f"column(s) and vectors of the widths {widths}. Correct it."
        ) from error
    found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
    if found not in ([_PROBE_ROWS], [_PROBE_ROWS, 1]):
        raise UserError(
            f"The architecture {name} returns {found} for {_PROBE_ROWS} rows. Have its "
            "forward(dense, vectors) return one logit a row."
        )
    return network


def _load(name: str) -> type[nn.Module]:
    place, _, attribute = name.rpartition(":")
    try:
        module = _run(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except (ImportError, OSError, SyntaxError) as error:
        raise UserError(
            f"The architecture {name} cannot be loaded: {error}. Install what is missing, or name "
            "a file as file.py:Class, relative to the config."
        ) from None
    kind = getattr(module, attribute, None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserError(f"{place} has no torch.nn.Module called {attribute}. Check architecture.")
    return kind


def _run(file: Path) -> ModuleType:
    name = f"ctrflow_plugin_{_digest(file)}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:32]
