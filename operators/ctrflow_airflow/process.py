"""A stage's process, with all that it starts."""

import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

OUTPUT_MARK = "ctrflow |"  # sets a stage's own lines apart in a task log
_SECONDS_TO_STOP = 30
_LINES_KEPT = 12


class StageProcess:
    """Arguments go to the process as a list, and never through a shell."""

    def __init__(self, command: Sequence[str]) -> None:
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def follow(self, on_line: Callable[[str], None]) -> int:
        """Pass on the output as it comes, and return the exit status."""
        assert self._process.stdout is not None
        try:
            for line in self._process.stdout:
                self.last_lines.append(line.rstrip())
                on_line(line.rstrip())
            return self._process.wait()
        finally:
            self.stop()  # Airflow times a task out by raising here
            self._process.stdout.close()

    def stop(self) -> None:
        if self._process.poll() is not None:
            return
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGTERM)
            self._process.wait(_SECONDS_TO_STOP)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
