"""Raw click logs in, a served click-through-rate model out."""

import os

from ctrflow.api import load_config, load_model, run
from ctrflow.errors import UserError

__all__ = ["UserError", "load_config", "load_model", "run"]
__version__ = "0.1.0"

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
