"""`make demo`: Airflow runs one DAG of a folder, without its servers.

The stages' output goes to the console, and all of Airflow's to a file.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from ctrflow.progress import duration, say
from ctrflow_airflow import own_airflow
from ctrflow_airflow.process import OUTPUT_MARK, StageProcess


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dags", type=Path)
    parser.add_argument("dag_id")
    arguments, started = parser.parse_args(), time.monotonic()
    home = own_airflow.enter(arguments.dags.absolute())
    os.environ["AIRFLOW__LOGGING__LOG_FORMAT"] = "%(asctime)s %(levelname)s %(message)s"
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
