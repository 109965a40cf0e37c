"""Running a `ctrflow` command on this machine."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ctrflow.errors import UserError
from ctrflow.notes import NOTES_FILE, parse_notes
from ctrflow.storage import Json
from ctrflow_airflow.gpus import claiming
from ctrflow_airflow.process import StageProcess


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class CommandResult:
    status: int
    notes: Json
    output: str  # its last lines


class LocalLaunch:
    """`gpus` are those to choose `workers` from. With None, the environment stays as it is."""

    def __init__(self, python: str | None, gpus: list[str] | None, workers: int) -> None:
        self._python, self._gpus, self._workers = python or sys.executable, gpus, workers
        self._process: StageProcess | None = None
        self._is_stopped = False

    def run(
        self, command: Command, say: Callable[[str], None], on_notes: Callable[[Json], None]
    ) -> CommandResult:
        claim = claiming(self._gpus or [], self._workers if self._gpus else 0, say)
        with claim as locks, tempfile.NamedTemporaryFile(prefix="ctrflow-") as file:
            environment = command.environment | {NOTES_FILE: file.name, "PYTHONUNBUFFERED": "1"}
            if self._gpus is not None:
                environment["CUDA_VISIBLE_DEVICES"] = ",".join(locks)
                environment["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

            def notes() -> Json:
                return parse_notes(Path(file.name).read_text("utf-8", "replace"))

            def on_line(line: str) -> None:
                say(line)
                on_notes(notes())

            if self._is_stopped:
                return CommandResult(1, {}, "The task was stopped while it waited.")
            program = [self._python, "-P", "-m", "ctrflow", *command.arguments]
            try:
                self._process = StageProcess(program, environment, locks.values())
            except (FileNotFoundError, PermissionError) as error:
                raise UserError(f"{error}. Check the pool's or the operator's python.") from None
            status = self._process.follow(on_line)
            return CommandResult(status, notes(), "\n".join(self._process.last_lines))

    def stop(self) -> None:
        self._is_stopped = True
        if self._process:
            self._process.stop()
