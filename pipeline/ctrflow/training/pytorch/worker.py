"""The process of a local rank."""

from datetime import timedelta

from ctrflow.storage import Json
from ctrflow.training.job import Emit, Job
from ctrflow.training.launch import serve
from ctrflow.training.stopping import StopRequest

_SECONDS_TO_MEET = 600


def _work(job: Job, rank: int, meeting: str, emit: Emit, stop: StopRequest) -> Json:
    from torch import distributed  # late, so that signals are handled while it loads

    from ctrflow.training.pytorch.rank import run_in_team

    workers, timeout = job.config.workers, timedelta(seconds=_SECONDS_TO_MEET)
    # Through a file, since a TCP store listens on every interface.
    distributed.init_process_group("gloo", f"file://{meeting}", timeout, workers, rank)
    return run_in_team(job, rank, workers, emit, stop)


if __name__ == "__main__":
    serve(_work)
