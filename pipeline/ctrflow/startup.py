"""For the processes that are ctrflow's own, and never for a user's."""

import atexit
import gc


def collect_less() -> None:
    """Importing torch and MLflow makes millions of lasting objects, which Python keeps scanning."""
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
