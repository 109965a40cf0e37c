"""A user's own architecture, named `package.module:Class` or `file.py:Class`."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import ConfigDict

from ctrflow.deferred import nn, torch
from ctrflow.errors import UserError
from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.network import Features, Network, Signature, Start
from ctrflow.models.settings import Settings

_PROBE_ROWS = 3


class _AnyOptions(Settings):
    model_config = ConfigDict(extra="allow")


class _PlainModule(Network):
    """Runs a `Module(dense, widths, **options)` with a `forward(dense, vectors)`."""

    settings_class = _AnyOptions
    module_class: ClassVar[type[nn.Module]]

    def __init__(self, settings: Settings, signature: Signature) -> None:
        super().__init__(settings, signature)
        options = settings.model_dump()
        self.module = self.module_class(len(signature.dense), signature.widths, **options)

    def forward(self, features: Features) -> Any:
        return self.module(features.dense, features.vectors)

    @property
    def stored(self) -> nn.Module:
        return self.module

    def initialise(self, start: Start) -> None:
        """It keeps its own first weights."""


def find_architecture(name: str) -> type[Network]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise UserError(f"This ctrflow does not have the architecture {name}. Upgrade ctrflow.")
    kind = _load(name)
    return kind if issubclass(kind, Network) else _adapted(kind)


def check_plugin(name: str, options: dict[str, Any]) -> str:
    """Returns a digest of the class's source file, so that an edit trains the model again."""
    kind = _load(name)
    is_network = issubclass(kind, Network)
    try:
        inspect.signature(kind.__init__).bind(None, 0, [], **({} if is_network else options))
    except TypeError as error:
        arguments = "settings, signature" if is_network else "dense, widths, **options"
        raise UserError(
            f"The architecture {name} is built as {kind.__name__}({arguments}), which "
            f"fails: {error}. Change its __init__, or the model's options."
        ) from None
    return _digest(Path(inspect.getfile(kind)))


def build_plugin(name: str, settings: Settings, signature: Signature) -> Network:
    dense, widths, file = len(signature.dense), signature.widths, inspect.getfile(_load(name))
    try:
        network = find_architecture(name)(settings, signature)
        with torch.no_grad():
            inputs = torch.zeros(_PROBE_ROWS, dense), torch.zeros(_PROBE_ROWS, sum(widths))
            output = network.eval()(Features(signature, *inputs))
    except Exception as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f"{own[-1].filename}, line {own[-1].lineno}" if own else name
        raise UserError(
            f"{place}: {type(error).__name__}: {error}\nThe architecture fails on {dense} dense "
            f"column(s) and vectors of the widths {widths}. Correct it."
        ) from error
    for task in signature.tasks:
        if isinstance(output, dict) and task.name not in output:
            raise UserError(
                f"The architecture {name} returns outputs for {list(output)}, and none for the "
                f"task {task.name}. A task has its label's name."
            )
        values = output[task.name] if isinstance(output, dict) else output
        found = list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
        if found not in ([_PROBE_ROWS], [_PROBE_ROWS, 1]):
            raise UserError(
                f"The architecture {name} returns {found} for {_PROBE_ROWS} rows. Have its "
                "forward return one logit a row."
            )
    return network


def _adapted(kind: type[nn.Module]) -> type[Network]:
    return type(kind.__name__, (_PlainModule,), {"module_class": kind})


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
    if not (isinstance(kind, type) and issubclass(kind, Network | nn.Module)):
        raise UserError(
            f"{place} has no torch.nn.Module called {attribute}, nor such a Network. Check "
            "architecture."
        )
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
