"""A rank that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from torch import distributed

from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.pytorch.process_group import TorchProcessGroup, explaining_lost_workers
from ctrflow.training.pytorch.rank import run_in_group
from ctrflow.training.stopping import StopRequest

# The others wait while rank 0 runs the ETL. If it dies, their connections tell them at once.
_LONGEST_WAIT = timedelta(days=7)


@contextmanager
def joining() -> Iterator[None]:
    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    yield
    distributed.destroy_process_group()


def announce(order: Any) -> Any:
    everyone = distributed.group.WORLD
    assert everyone is not None
    with explaining_lost_workers():
        return TorchProcessGroup(everyone, everyone).gather(order)[0]


def train(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return run_in_group(job, local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1)), emit, stop)
