"""`make demo`: Airflow runs one DAG of a folder, without its servers.

The stages' output goes to the console, and all of Airflow's to a file.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from ctrflow import storage
from ctrflow.progress import duration, say
from ctrflow_airflow.process import OUTPUT_MARK, StageProcess


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dags", type=Path)
    parser.add_argument("dag_id")
    arguments, started = parser.parse_args(), time.monotonic()
    home = storage.home() / "airflow"
    home.mkdir(parents=True, exist_ok=True)
    # An Airflow of the user's own, which these may point to, stays untouched.
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(arguments.dags.absolute()),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__LOGGING__COLORED_CONSOLE_LOG="false",
        AIRFLOW__LOGGING__LOG_FORMAT="%(asctime)s %(levelname)s %(message)s",
        PYTHONUNBUFFERED="1",
    )
    say(f"Airflow runs the DAG {arguments.dag_id}. Its log is {home / 'demo.log'}")
    with (home / "demo.log").open("w") as log:

        def show(line: str) -> None:
            print(line, file=log, flush=True)
            if OUTPUT_MARK in line:
                print(line.partition(OUTPUT_MARK)[2][1:], flush=True)

        for command in (["db", "migrate"], ["dags", "test", arguments.dag_id]):
            if StageProcess([sys.executable, "-m", "airflow", *command]).follow(show):
                say(f"error: airflow {' '.join(command)} failed. See {log.name}")
                return 1
    say(f"\nThe DAG succeeded in {duration(time.monotonic() - started)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
