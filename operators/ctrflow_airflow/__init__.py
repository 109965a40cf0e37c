"""The Airflow provider: an operator for each stage, and a DAG or a task group for each config.

Airflow imports this module while it discovers providers, so it must not import Airflow.
"""

from typing import Any

POOL_PROBLEMS = "ctrflow_pool_problems"  # a key of a DAG run's conf
VERDICT = "ctrflow_verdict"  # an XCom's key


def get_provider_info() -> dict[str, Any]:
    def modules(name: str) -> list[dict[str, Any]]:
        return [{"integration-name": "ctrflow", "python-modules": [f"ctrflow_airflow.{name}"]}]

    return {
        "package-name": "ctrflow",
        "name": "ctrflow",
        "description": "Raw click logs in, a served click-through-rate model out.",
        "operators": modules("operators"),
        "sensors": modules("sensors"),
        "triggers": modules("sensors"),
        "extra-links": ["ctrflow_airflow.links.MlflowLink", "ctrflow_airflow.links.ReportLink"],
    }
