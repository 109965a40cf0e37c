"""The process of a local rank."""

from datetime import timedelta

from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launch import serve
from ctrflow.training.stopping import StopRequest

_SECONDS_TO_MEET = 600


def _work(job: TrainingJob, rank: int, meeting: str, emit: Emit, stop: StopRequest) -> Json:
    from torch import distributed  # late, so that signals are handled while it loads

    from ctrflow.training.pytorch.rank import run_in_group

    workers, timeout = job.config.workers, timedelta(seconds=_SECONDS_TO_MEET)
    # Through a file, since a TCP store listens on every interface.
    distributed.init_process_group("gloo", f"file://{meeting}", timeout, workers, rank)
    return run_in_group(job, rank, workers, emit, stop)


if __name__ == "__main__":
    serve(_work)
