"""One writer at a time, on a disk or an object store."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.lease import HeldError, lease

_SECONDS_BETWEEN_TRIES = 1.0


@contextmanager
def exclusive(path: UPath, *, wait: bool) -> Iterator[None]:
    """Raises `HeldError` if another process has the lock, unless it is to wait."""
    with ExitStack() as stack:
        while True:
            try:
                is_local = storage.is_local(path)
                stack.enter_context(
                    FileLock(path.path).acquire(blocking=wait) if is_local else lease(path)
                )
                break
            except (Timeout, HeldError):
                if not wait:
                    raise HeldError from None
                time.sleep(_SECONDS_BETWEEN_TRIES)
        yield
