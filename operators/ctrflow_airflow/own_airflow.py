"""The Airflow that `ctrflow up` and the demo use. It lives in `CTRFLOW_HOME`."""

import os
from pathlib import Path

from ctrflow import storage


def enter(dags: Path | None = None) -> Path:
    """Point this process and its children at it, and return its home."""
    home = storage.home() / "airflow"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An Airflow of the user's own, which these may point to, stays untouched.
    for name in list(os.environ):
        if name == "AIRFLOW_HOME" or name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG")):
            del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(dags or home / "dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__LOGGING__COLORED_CONSOLE_LOG="false",
        CTRFLOW_HOME=str(storage.home()),
        PYTHONUNBUFFERED="1",
    )
    return home
