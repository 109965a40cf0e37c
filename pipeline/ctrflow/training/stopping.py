"""Putting off SIGTERM and Ctrl-C until a checkpoint is written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ctrflow.errors import StageError

SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StoppedError(StageError):
    def __init__(self) -> None:
        super().__init__("A worker was told to stop. The same command resumes from the checkpoint.")


@dataclass
class StopRequest:
    signal: int = 0

    def note(self, number: int, _frame: object = None) -> None:
        if number == self.signal == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.signal = number


@contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """A signal that arrives in the block takes effect after it."""
    request, is_main = StopRequest(), threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, request.note) for number in SIGNALS if is_main}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if request.signal:
            signal.raise_signal(request.signal)
