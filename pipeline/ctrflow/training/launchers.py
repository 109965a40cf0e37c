"""Ranks that torchrun or horovodrun started.

Rank 0 runs the command, and sends the others each training job.
"""

import importlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from ctrflow.storage import Json

if TYPE_CHECKING:
    from ctrflow.training.job import Emit, TrainingJob
    from ctrflow.training.stopping import StopRequest

_led: list["Launch"] = []


class _Backend(Protocol):
    def joining(self) -> AbstractContextManager[None]: ...

    def announce(self, order: Any) -> Any:
        """Rank 0's JSON value, on every rank."""

    def train(self, job: "TrainingJob", emit: "Emit", stop: "StopRequest") -> Json: ...


@dataclass(frozen=True)
class Launch:
    launcher: str
    engine: str  # of the models that its ranks train together
    module: str
    rank: int
    ranks: int

    @classmethod
    def find(cls) -> "Launch | None":
        for launcher, engine, package, *names in (
            ("torchrun", "torch", "pytorch", "RANK", "WORLD_SIZE", "MASTER_ADDR"),
            ("horovodrun", "horovod", "tensorflow", "HOROVOD_RANK", "HOROVOD_SIZE"),
        ):
            if all(name in os.environ for name in names):
                rank, ranks = (int(os.environ[name]) for name in names[:2])
                module = f"ctrflow.training.{package}.{launcher}"
                return cls(launcher, engine, module, rank, ranks) if ranks > 1 else None
        return None

    @property
    def _backend(self) -> _Backend:
        return cast(_Backend, importlib.import_module(self.module))

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Around a command. After a failure, the end of this process is what tells the others."""
        with self._backend.joining():
            _led.append(self)
            try:
                yield
            finally:
                _led.clear()
            self._backend.announce(None)

    def lead(self, job: "TrainingJob", emit: "Emit", stop: "StopRequest") -> Json:
        self._backend.announce(job.as_json())
        return self._backend.train(job, emit, stop)

    def follow(self) -> None:
        from ctrflow.training.job import TrainingJob
        from ctrflow.training.stopping import deferred_stop

        with self._backend.joining():
            while (order := self._backend.announce(None)) is not None:
                with deferred_stop() as stop:
                    self._backend.train(TrainingJob.model_validate(order), lambda *_: None, stop)


def led_launch() -> Launch | None:
    """The one whose other ranks wait for this process's jobs."""
    return _led[0] if _led else None
