"""Running ctrflow's modules in a fresh process, also of an interpreter that lacks ctrflow."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LOG = "stderr.txt"
_LAST_LINES = 12


@dataclass(frozen=True)
class Interpreter:
    python: str = sys.executable
    is_noisy: bool = False  # then its standard error is only shown after a crash
    defaults: Mapping[str, str] = field(default_factory=dict)  # for its environment

    def start(
        self,
        arguments: Sequence[str],
        scratch: Path,
        environment: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> "subprocess.Popen[bytes]":
        """`arguments` start with the module. `scratch` becomes a folder for this process."""
        scratch.mkdir()
        paths = list(map(os.path.abspath, sys.path))
        if self.python != sys.executable:  # it gets ctrflow, and none of the packages beside it
            (scratch / "ctrflow").symlink_to(_PACKAGE)
            paths = [str(scratch)]
        with (scratch / _LOG).open("wb") if self.is_noisy else nullcontext() as log:
            return subprocess.Popen(
                [self.python, "-P", "-m", *arguments],
                stdin=subprocess.PIPE,
                stderr=log,
                pass_fds=pass_fds,
                env={
                    **self.defaults,
                    **os.environ,
                    **environment,
                    "PYTHONPATH": os.pathsep.join(paths),
                },
            )


def end_with_parent() -> None:
    """In a started process. Its standard input closes when the parent ends, however that does."""
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()


def last_words(scratch: Path) -> str:
    """The end of a noisy process's standard error, to append to a message."""
    log = scratch / _LOG
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return "".join(f"\n  {line}" for line in lines[-_LAST_LINES:])
