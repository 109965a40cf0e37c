"""Ranks on Horovod."""

import json
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

from ctrflow.errors import StageError
from ctrflow.storage import Json
from ctrflow.training.job import TrainingJob
from ctrflow.training.launch import LOOPBACK, meet
from ctrflow.transform.texts import Array


class HorovodProcessGroup:
    def __init__(self, *, whole_batches: bool = False) -> None:
        self.rank: int = hvd.rank()
        self.size: int = hvd.size()
        self.shares = 1 if whole_batches else self.size

    def gather(self, value: Any) -> list[Any]:
        line = np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8)
        return list(map(json.loads, self.concatenate(line, "messages").tobytes().splitlines()))

    def any(self, *flags: bool) -> list[bool]:
        table = self.concatenate(np.array([flags], np.uint8), f"flags{len(flags)}")
        return list(map(bool, table.max(axis=0)))

    def concatenate(self, values: Array, name: str) -> Array:
        with tf.device("cpu"):
            return np.asarray(hvd.allgather(tf.constant(values), name=name))

    def exchange(self, parts: Sequence[bytes]) -> Iterator[bytes]:
        arrays = [np.frombuffer(part, np.uint8) for part in parts]
        if self.shares > 1:
            yield from (own.tobytes() for own in self.all_to_all(arrays, "rows"))
            return
        for sender in range(self.size):  # one at a time, or memory would grow with the ranks
            own = arrays[0] if sender == self.rank else arrays[0][:0]
            yield self.concatenate(own, "whole_rows").tobytes()

    def all_to_all(self, parts: list[Array], name: str) -> list[Array]:
        """Sends each rank its part, and returns each rank's part for this one."""
        with tf.device("cpu"):
            lengths = tf.constant(list(map(len, parts)))
            values, lengths = hvd.alltoall(tf.constant(np.concatenate(parts)), lengths, name=name)
        return np.split(np.asarray(values), np.cumsum(lengths)[:-1])


def join_local_ranks(job: TrainingJob, rank: int, meeting: str) -> None:
    """What horovodrun would set up, but its rendezvous server listens on every interface."""
    ranks, seconds = job.config.workers, math.ceil(job.config.worker_timeout_seconds)
    port = meet(meeting, rank, lambda: _start_rendezvous(ranks))["port"]
    settings = {"RANK": rank, "LOCAL_RANK": rank, "SIZE": ranks, "LOCAL_SIZE": ranks}
    settings |= {"CROSS_RANK": 0, "CROSS_SIZE": 1, "GLOO_RENDEZVOUS_PORT": port}
    settings |= {"GLOO_TIMEOUT_SECONDS": seconds, "STALL_SHUTDOWN_TIME_SECONDS": seconds}
    settings |= {"STALL_CHECK_TIME_SECONDS": min(seconds, 60)}
    names = {"HOSTNAME": "localhost", "GLOO_RENDEZVOUS_ADDR": "127.0.0.1", "GLOO_IFACE": LOOPBACK}
    names |= {"CONTROLLER": "gloo", "CPU_OPERATIONS": "gloo"}
    os.environ.update({f"HOROVOD_{key}": str(value) for key, value in (settings | names).items()})
    hvd.init()


@contextmanager
def explaining_lost_workers() -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnknownError, hvd.HorovodInternalError) as error:
        raise StageError(
            "Another worker ended, or did not answer in time. The same command resumes from the "
            f"last checkpoint. Horovod says: {str(error).strip().splitlines()[-1][:200]}"
        ) from error


def _start_rendezvous(ranks: int) -> Json:
    server = RendezvousHTTPServer(("127.0.0.1", 0), RendezvousHandler, False)
    server.init([])
    server.scope_size = {"global": ranks, "local_localhost": ranks}
    server.scope_size |= {f"cross_{rank}": 1 for rank in range(ranks)}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {"port": server.server_address[1]}
