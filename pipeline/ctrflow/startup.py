"""For the processes that are ctrflow's own, and never for a user's."""

import atexit
import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers for its settings


def tune_process() -> None:
    _collect_less()
    _reuse_memory()


def _collect_less() -> None:
    """Importing torch and MLflow makes millions of lasting objects, which Python keeps scanning."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)


def _reuse_memory() -> None:
    """glibc gives large arrays back to the system, so each step would fault them in anew."""
    if platform.libc_ver()[0] != "glibc" or any(key.startswith("MALLOC_") for key in os.environ):
        return
    set_option = ctypes.CDLL(None).mallopt
    set_option(_MMAP_THRESHOLD, 128 << 20) or set_option(_MMAP_THRESHOLD, 32 << 20)
    set_option(_TRIM_THRESHOLD, 512 << 20)
    set_option(_ARENA_MAX, 1)  # a thread's own arena cannot keep a block of more than 64 MB
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that it shares that memory
