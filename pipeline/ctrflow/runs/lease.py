"""One writer at a time on an object store, which has no locks.

The holder keeps rewriting a small file. Another process watches it: if it changes, the holder is
alive, and if it does not, the holder is gone. No two clocks are compared.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

from ctrflow import progress, storage

_SECONDS_BETWEEN_BEATS = 3.0
_BEATS_TO_WAIT = 5


class HeldError(Exception):
    """Another process has the lease."""


@contextmanager
def lease(path: UPath) -> Iterator[None]:
    with storage.reaching(path):
        is_ours = _take(path)
    if not is_ours:
        raise HeldError
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_SECONDS_BETWEEN_BEATS):
            with suppress(Exception):  # the next beat may get through
                path.fs.pipe_file(path.path, uuid.uuid4().bytes)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with suppress(Exception):  # it runs out by itself
            path.fs.rm_file(path.path)


def _take(path: UPath) -> bool:
    if (first := _read(path)) is not None:
        progress.say(f"{path} exists; watching whether its holder is alive")
        for _ in range(3 * _BEATS_TO_WAIT):
            time.sleep(_SECONDS_BETWEEN_BEATS / 3)
            if (now := _read(path)) is None:
                break
            if now != first:
                return False
        else:
            path.fs.rm_file(path.path)
    try:
        path.fs.pipe_file(path.path, uuid.uuid4().bytes, mode="create")
    except FileExistsError:
        return False
    return True


def _read(path: UPath) -> bytes | None:
    try:
        return bytes(path.fs.cat_file(path.path))
    except FileNotFoundError:
        return None
