"""`plan.json` and the frozen `config.yaml`: all that could change under a run, pinned."""

from pydantic import BaseModel

from ctrflow import storage
from ctrflow.data.layout import Inputs
from ctrflow.runs.folder import RunFolder, not_ours

_FORMAT = storage.Format("plan", 1)
FROZEN_CONFIG = "config.yaml"


class Plan(BaseModel):
    fingerprint: str  # of all that decides the results
    inputs: Inputs
    architectures: dict[str, str]  # for each model with a class of the user's, its code's digest
    tracking_uri: str  # without credentials
    mlflow_run_id: str
    # Of the frozen config, and of the one it replaces: the two files cannot be written at once.
    config_digests: list[str]


def read_plan(folder: RunFolder) -> Plan | None:
    """The folder's plan. A `config.yaml` that is not the one it froze is the user's."""
    path, frozen = folder / "plan.json", folder / FROZEN_CONFIG
    plan = Plan.model_validate(_FORMAT.read(path)) if path.is_file() else None
    if frozen.exists() and not (plan and frozen_digest(folder) in plan.config_digests):
        raise not_ours(frozen)
    return plan


def write_plan(folder: RunFolder, plan: Plan, config_text: str) -> None:
    _FORMAT.write(folder / "plan.json", plan.model_dump(mode="json"))
    storage.write_text(folder / FROZEN_CONFIG, config_text)


def frozen_digest(folder: RunFolder) -> str:
    frozen = folder / FROZEN_CONFIG
    text = frozen.read_bytes().decode(errors="replace") if frozen.is_file() else ""
    return storage.fingerprint(text)
