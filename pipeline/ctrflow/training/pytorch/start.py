"""Starting a job in this process, or on local workers."""

import importlib.metadata
import importlib.util

from ctrflow.errors import UserError
from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launch import Workers, run_workers, worker_names
from ctrflow.training.stopping import StopRequest

_TORCHREC_LAG = 5  # torch 2.13 goes with TorchRec 1.8


def start(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    if job.config.workers > 1:
        workers = Workers("ctrflow.training.pytorch.worker", worker_names(job.config.workers))
        return run_workers(job, workers, emit, stop)
    from ctrflow.training.pytorch.rank import run_alone

    return run_alone(job, emit, stop)


def require_torchrec(name: str) -> None:
    if all(map(importlib.util.find_spec, ("torchrec", "fbgemm_gpu"))):
        return
    minor = int(importlib.metadata.version("torch").split(".")[1])
    release = f"1.{minor - _TORCHREC_LAG}.*"
    raise UserError(
        f"Model {name} has several workers, which needs TorchRec. Set workers: 1, or run:\n"
        f"  pip install 'torchrec=={release}' 'fbgemm-gpu=={release}'\n"
        "or, on a machine without a GPU:\n"
        f"  pip install 'fbgemm-gpu-cpu=={release}' tensordict torchmetrics==1.0.3 tqdm "
        f"pyre-extensions iopath && pip install --no-deps 'torchrec=={release}'"
    )
