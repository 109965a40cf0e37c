"""Ranks that torchrun started. Rank 0 runs the command, and sends the others each training job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ctrflow.storage import Json

if TYPE_CHECKING:
    from ctrflow.training.job import Emit, Job
    from ctrflow.training.stopping import StopRequest

# The others wait while rank 0 runs the ETL. If it dies, their connections tell them at once.
_LONGEST_WAIT = timedelta(days=7)
_joined: list[bool] = []


def started_ranks() -> int:
    """How many ranks the environment names; 1 outside torchrun."""
    is_named = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["WORLD_SIZE"]) if is_named else 1


def is_follower() -> bool:
    return started_ranks() > 1 and int(os.environ["RANK"]) > 0


def is_leading() -> bool:
    return bool(_joined)


@contextmanager
def leading() -> Iterator[None]:
    """Around a command. After a failure, the end of this process is what tells the others."""
    if started_ranks() == 1:
        yield
        return
    with _joining():
        yield
        _announce(None)


def lead(job: "Job", emit: "Emit", stop: "StopRequest") -> Json:
    _announce(job.as_json())
    return _train(job, emit, stop)


def follow() -> None:
    from ctrflow.training.job import Job
    from ctrflow.training.stopping import deferred_stop

    with _joining():
        while (order := _announce(None)) is not None:
            with deferred_stop() as stop:
                _train(Job.model_validate(order), lambda _event, _value: None, stop)


@contextmanager
def _joining() -> Iterator[None]:
    from torch import distributed

    distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    _joined.append(True)
    try:
        yield
        distributed.destroy_process_group()
    finally:
        _joined.clear()


def _announce(order: Any) -> Any:
    from torch import distributed

    from ctrflow.training.pytorch.team import TorchTeam, explaining_lost_workers

    everyone = distributed.group.WORLD
    assert everyone is not None
    with explaining_lost_workers():
        return TorchTeam(everyone, everyone).gather(order)[0]


def _train(job: "Job", emit: "Emit", stop: "StopRequest") -> Json:
    from ctrflow.training.pytorch.rank import run_in_team

    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return run_in_team(job, local_rank, int(os.environ.get("LOCAL_WORLD_SIZE", 1)), emit, stop)
