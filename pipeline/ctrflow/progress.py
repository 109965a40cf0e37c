"""What the user sees on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

SECONDS_BETWEEN_LOG_LINES = 10.0


class Advance(Protocol):
    def __call__(self, amount: int = 1, note: str = "") -> None: ...


def say(message: str) -> None:
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # one write, since threads share it


def warn(message: str) -> None:
    say(f"warning: {message}")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: int) -> str:
    """Bytes, in the powers of 1,024 that a config uses."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.1f} {'KMGT'[power - 1]}B" if power else f"{count} B"


@contextmanager
def track(label: str, total: int, *, lines: bool = True) -> Iterator[Advance]:
    """Show the progress of `total` units of work, through the function that this yields."""
    if not lines and not sys.stderr.isatty():
        yield lambda amount=1, note="": None
        return
    with (_bar if sys.stderr.isatty() else _lines)(label, total) as advance:
        yield advance


@contextmanager
def _bar(label: str, total: int) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(file=sys.stderr, soft_wrap=True),
        transient=True,
    ) as bars:
        task = bars.add_task(label, total=total, note="")
        yield lambda amount=1, note="": bars.update(task, advance=amount, note=note)


@contextmanager
def _lines(label: str, total: int) -> Iterator[Advance]:
    done, last_line = 0, time.monotonic()

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            say(f"{label}: {done / max(total, 1):.0%} {note}".rstrip())

    yield advance
