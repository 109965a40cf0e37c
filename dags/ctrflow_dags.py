"""One Airflow DAG for each config in the folder `CTRFLOW_CONFIGS`, or else in `configs/`."""

import os
from pathlib import Path

from ctrflow_airflow.factory import build_dags

globals().update(
    build_dags(os.environ.get("CTRFLOW_CONFIGS", Path(__file__).parents[1] / "configs"))
)
