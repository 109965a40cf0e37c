"""A rank that horovodrun started."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import horovod.tensorflow as hvd

from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.stopping import StopRequest
from ctrflow.training.tensorflow.devices import choose_device
from ctrflow.training.tensorflow.horovod_group import HorovodProcessGroup, explaining_lost_workers
from ctrflow.training.tensorflow.hybrid import HybridParallel
from ctrflow.training.tensorflow.rank import run


@contextmanager
def joining() -> Iterator[None]:
    hvd.init()
    choose_device("auto", hvd.local_rank(), hvd.local_size())  # before the first message
    yield
    hvd.shutdown()


def announce(order: Any) -> Any:
    with explaining_lost_workers():
        return HorovodProcessGroup().gather(order)[0]


def train(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    with explaining_lost_workers():
        return run(job, HybridParallel(job), emit, stop)
