"""A cluster's servers and workers, which are plain TensorFlow servers that a coordinator drives."""

import os
import socket
import sys
from contextlib import suppress

import tensorflow as tf

from ctrflow.training.interpreter import end_with_parent
from ctrflow.training.launch import LOOPBACK
from ctrflow.training.tensorflow.cluster import Cluster
from ctrflow.training.tensorflow.devices import choose_device, share_cores


def serve(cluster: Cluster, device: str, local_workers: int | None = None) -> None:
    """Never returns. `local_workers` is given in a cluster that ctrflow started."""
    task = cluster.task
    share_cores()
    place = (task.index, local_workers) if local_workers else (0, 1)
    choose_device("cpu" if task.type == "ps" else device, *place)
    server = tf.distribute.Server(cluster.cluster, task.type, task.index, "grpc")
    if local_workers:
        keep_to_loopback()
    server.join()


def keep_to_loopback() -> None:
    """TensorFlow listens on every interface whatever its address, and runs what it is sent."""
    for number in os.listdir("/proc/self/fd") if sys.platform == "linux" else ():
        with suppress(FileNotFoundError):
            if not os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                continue
            with suppress(OSError), socket.socket(fileno=os.dup(int(number))) as own:
                if own.family != socket.AF_UNIX and own.getsockopt(
                    socket.SOL_SOCKET, socket.SO_ACCEPTCONN
                ):
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, LOOPBACK.encode())


if __name__ == "__main__":
    end_with_parent()
    joined = Cluster.from_environment()
    assert joined is not None
    serve(joined, sys.argv[1])
