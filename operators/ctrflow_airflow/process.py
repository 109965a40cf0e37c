"""A process, with all that it starts."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

OUTPUT_MARK = "ctrflow |"  # sets a stage's own lines apart in a task log
_SECONDS_TO_STOP = 30
_LINES_KEPT = 12
# Waits for the end of its input, which also comes when Airflow kills the task outright.
_GUARD = f"""
import os, signal, sys, time
group, _ = int(sys.argv[1]), sys.stdin.read()
try:
    os.killpg(group, signal.SIGTERM)
    for _ in range({_SECONDS_TO_STOP * 10}):
        time.sleep(0.1)
        os.killpg(group, 0)
    os.killpg(group, signal.SIGKILL)
except OSError:
    pass
"""


class StageProcess:
    """Arguments go to the process as a list, and never through a shell."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        inherited: Collection[int] = (),
    ) -> None:
        self.last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._process = subprocess.Popen(
            command,
            env={**os.environ, **(environment or {})},
            pass_fds=tuple(inherited),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._guard = subprocess.Popen(
            [sys.executable, "-ISc", _GUARD, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._sweeper = threading.Thread(target=self._sweep, daemon=True)
        self._sweeper.start()

    def follow(self, on_line: Callable[[str], None]) -> int:
        """Pass on the output as it comes, and return the exit status."""
        assert self._process.stdout is not None
        try:
            for line in self._process.stdout:
                self.last_lines.append(line.rstrip())
                on_line(line.rstrip())
        except BaseException:  # Airflow times a task out by raising here
            self.stop()
            raise
        finally:
            self._sweeper.join()
            self._process.stdout.close()
        return self._process.returncode

    def stop(self) -> None:
        """Ask it to end, which gives a trainer time for a checkpoint. The guard kills it later."""
        assert self._guard.stdin is not None
        self._guard.stdin.close()

    def _sweep(self) -> None:
        """What outlives the process would keep its output open, and its GPUs."""
        self._process.wait()
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._guard.kill()
        self._guard.wait()
        self.stop()
