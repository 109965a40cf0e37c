"""Giving each local task GPUs that no other has."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ctrflow.errors import UserError

_SECONDS_BETWEEN_TRIES = 1.0


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []


@contextmanager
def claiming(gpus: list[str], count: int, say: Callable[[str], None]) -> Iterator[dict[str, int]]:
    """Yields each GPU's lock. A process that inherits those keeps its GPUs while it lives."""
    if count > len(gpus):
        raise UserError(
            f"The task has {count} workers, and its pool {len(gpus)} GPU(s) on this machine. "
            "Lower the model's workers, or add to the pool's gpus."
        )
    has_waited = False
    while True:
        with ExitStack() as stack:
            claimed: dict[str, int] = {}
            for gpu in gpus:
                if len(claimed) < count and (lock := _try_lock(gpu)) is not None:
                    stack.callback(os.close, lock)
                    claimed[gpu] = lock
            if len(claimed) == count:  # all or none, or two tasks could wait for each other
                yield claimed
                return
        if not has_waited:
            say(f"Waiting for {count} free GPU(s) among {', '.join(gpus)}")
        has_waited = True
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _try_lock(gpu: str) -> int | None:
    name = f"ctrflow-gpu-{hashlib.sha256(gpu.encode()).hexdigest()[:12]}.lock"
    path = Path(tempfile.gettempdir(), name)
    # Read-only, and not created twice, so that another user's file serves too.
    lock = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
