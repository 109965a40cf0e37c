"""A user's own architecture, named `package.module:Class` or `file.py:Class`."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import ConfigDict

from ctrflow.deferred import nn, torch
from ctrflow.errors import UserError, listed
from ctrflow.models import plugin_checks
from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.network import Features, Network, Signature, Start
from ctrflow.models.settings import Settings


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
    for mistake in plugin_checks.of_class(kind) if issubclass(kind, Network) else ():
        raise UserError(f"The architecture {name} {mistake}")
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
    with naming_mistakes(name, signature):
        with torch.random.fork_rng(devices=[]):  # so that the probe leaves the first weights alone
            for mistake in plugin_checks.of_network(
                find_architecture(name)(settings, signature).eval()
            ):
                raise UserError(f"The architecture {name} {mistake}")
        return find_architecture(name)(settings, signature).eval()


@contextmanager
def naming_mistakes(name: str, signature: Signature, doing: str = "fails") -> Iterator[None]:
    """Around a plug-in's own code. An error there gets its file and line, and no traceback."""
    try:
        yield
    except Exception as error:
        if name in BUILT_IN or isinstance(error, UserError):
            raise
        looked_up = listed(f"{own} ({width})" for own, width in signature.looked_up.items())
        raise UserError(
            f"{_described(error, inspect.getfile(_load(name)))}\nThe architecture {doing} on the "
            f"dense features [{listed(signature.dense)}] and the vectors [{looked_up}]. Correct it."
        ) from error


def _described(error: BaseException, file: str) -> str:
    """By the innermost cause that passed through the file."""
    place, causes = file, [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    for cause in causes:
        if own := [f for f in traceback.extract_tb(cause.__traceback__) if f.filename == file]:
            place, error = f"{file}, line {own[-1].lineno}", cause
    first_line = str(error).strip().partition("\n")[0]
    return f"{place}: {type(error).__name__}: {first_line}"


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
    except Exception as error:
        raise UserError(f"{_described(error, place)}\nCorrect the architecture's file.") from error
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
