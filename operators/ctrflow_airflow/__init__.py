"""The Airflow provider: an operator for each stage, and a DAG for each config.

Airflow imports this module while it discovers providers, so it must not import Airflow.
"""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "ctrflow",
        "name": "ctrflow",
        "description": "Raw click logs in, a served click-through-rate model out.",
        "operators": [
            {"integration-name": "ctrflow", "python-modules": ["ctrflow_airflow.operators"]}
        ],
    }
