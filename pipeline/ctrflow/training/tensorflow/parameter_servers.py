"""Asynchronous training under `ParameterServerStrategy`. This is the coordinator's part.

It reads the batches and schedules a step for each, so no row is lost with a worker.
"""

import os
import socket
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ctrflow.artifacts.chunks import Shard
from ctrflow.errors import StageError
from ctrflow.schema.batch import Batch
from ctrflow.storage import Json
from ctrflow.training.job import USUAL_UNREAD_STEPS, Emit, TrainingJob
from ctrflow.training.launch import meet
from ctrflow.training.machine import Machine
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.tensorflow import grpc_servers
from ctrflow.training.tensorflow.cluster import Cluster, ClusterTask, local_tasks
from ctrflow.training.tensorflow.devices import choose_device
from ctrflow.training.tensorflow.learner import TensorFlowLearner, TracedOnce
from ctrflow.training.tensorflow.rank import Engine
from ctrflow.training.tensorflow.step_graphs import Feed
from ctrflow.transform.texts import Array

_STEPS_QUEUED_PER_WORKER = 2
_UNKNOWN = 1 << 62


class ParameterServers(Engine):
    def __init__(self, job: TrainingJob, cluster: Cluster, *, is_local: bool) -> None:
        setting, has_gpus = job.config.device, bool(tf.config.list_physical_devices("GPU"))
        on_gpus = setting == "cuda" or (setting == "auto" and is_local and has_gpus)
        choose_device("cpu")  # the coordinator's own
        super().__init__(job, "cuda" if on_gpus else "cpu")
        self._servers, self._is_local = len(cluster.cluster["ps"]), is_local
        self.workers = len(cluster.cluster["worker"])
        self.description = f"TensorFlow on {self._servers} server(s) and {self.workers} worker(s)"
        _await_tasks(job, cluster)
        spec = tf.train.ClusterSpec(cluster.cluster)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            spec,
            task_type="chief",
            task_id=0,
            rpc_layer="grpc",
            num_accelerators={"GPU": int(on_gpus)},
        )
        self._strategy = tf.distribute.ParameterServerStrategy(resolver)
        if is_local:
            grpc_servers.keep_to_loopback()

    @classmethod
    def join(cls, job: TrainingJob, rank: int, meeting: str, emit: Emit) -> "ParameterServers":
        """Only the coordinator returns."""
        os.environ["GRPC_FAIL_FAST"] = "use_caller"  # so that a lost worker's step is rescheduled
        config = job.config
        if cluster := Cluster.from_environment():
            for key in sorted(config.changed_keys() & {"servers", "workers"}):
                emit("warn", f"models.{job.name}.{key} has no effect: TF_CONFIG names the cluster.")
            return cls(job, cluster, is_local=False)
        tasks = local_tasks(config.servers or 1, config.workers)
        cluster = Cluster(cluster=meet(meeting, rank, lambda: _addresses(tasks)), task=tasks[rank])
        os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112
        if rank:
            grpc_servers.serve(cluster, config.device, config.workers)
        return cls(job, cluster, is_local=True)

    def machines(self) -> list[Machine]:
        here = Machine.measure(self.job, None)
        unknown = {"memory": _UNKNOWN, "process_memory": _UNKNOWN}
        return [here if self._is_local else here.model_copy(update=unknown)] * self._servers

    def learner(self, plan: MemoryPlan, label_mean: float) -> TensorFlowLearner:
        return _Coordinator(self.job, plan, label_mean, self._strategy, self.workers)


@dataclass(frozen=True)
class _Loss:
    coordinator: "_Coordinator"
    step: Future[Any]

    def __float__(self) -> float:
        self.coordinator.wait_for_steps()
        return float(self.step.result()[0])


class _Coordinator(TensorFlowLearner):
    """It reads weights, to score or to save, only once no step is under way."""

    def __init__(
        self,
        job: TrainingJob,
        plan: MemoryPlan,
        label_mean: float,
        strategy: tf.distribute.ParameterServerStrategy,
        workers: int,
    ) -> None:
        self.holders = range(len(plan.machines))
        self.devices = [f"/job:ps/replica:0/task:{at}/device:CPU:0" for at in self.holders]
        self.unread_steps = USUAL_UNREAD_STEPS * workers
        self._strategy, self._room = strategy, _STEPS_QUEUED_PER_WORKER * workers
        self._scheduler = tf.distribute.coordinator.ClusterCoordinator(strategy)
        self._fetchers, self._running = ThreadPoolExecutor(self._room), set[Future[Any]]()
        super().__init__(job, plan, label_mean)

    def graph(self, function: Callable[[Feed], Any]) -> Callable[[list[Feed]], Any]:
        if function != self.model.train:
            return super().graph(function)
        traced = TracedOnce(lambda feed: self._strategy.run(function, (feed,)))

        def schedule(feeds: list[Feed]) -> list[_Loss]:
            self.wait_for_steps(leave=self._room - 1)
            feed = tf.nest.map_structure(tf.constant, feeds[0])
            result = self._scheduler.schedule(traced.for_feed(feeds[0]), (feed,))
            self._running.add(step := self._fetchers.submit(_fetch, result))
            return [_Loss(self, step)]

        return schedule

    def wait_for_steps(self, leave: int = 0) -> None:
        seconds = self.job.config.worker_timeout_seconds
        while len(self._running) > leave:
            done, self._running = wait(self._running, seconds, FIRST_COMPLETED)
            errors = [error for step in done if (error := step.exception())]
            if errors or not done:
                why = (
                    f"A step failed: {errors[0]}"
                    if errors
                    else f"No worker has finished a step in {seconds:g} s."
                )
                raise StageError(
                    f"{why}\nCheck the cluster's tasks. The same command resumes from the last "
                    "checkpoint."
                )

    def score(self, batch: Batch) -> Array:
        self.wait_for_steps()
        return super().score(batch)

    def shards(self) -> list[Shard]:
        self.wait_for_steps()
        return super().shards()

    def dense_weights(self) -> Mapping[str, Array]:
        self.wait_for_steps()
        return super().dense_weights()


def _fetch(result: Any) -> Any:
    """A worker may die with a result still on it. TensorFlow then runs that step elsewhere."""
    earlier = None
    while True:
        try:
            return result.fetch()
        except tf.errors.OpError as error:
            if error is earlier:  # the step's own failure, which the result keeps
                raise
            earlier = error
            time.sleep(0.1)


def _addresses(tasks: list[ClusterTask]) -> Json:
    addresses: Json = {}
    with ExitStack() as stack:
        for task in tasks:
            probe = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            addresses.setdefault(task.type, []).append(f"127.0.0.1:{probe.getsockname()[1]}")
    return addresses


def _await_tasks(job: TrainingJob, cluster: Cluster) -> None:
    """TensorFlow would wait for a missing one for ever, and in silence."""
    deadline = time.monotonic() + job.config.worker_timeout_seconds
    for address in (*cluster.cluster["ps"], *cluster.cluster["worker"]):
        host, _, port = address.rpartition(":")
        while True:
            with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), 5):
                break
            if time.monotonic() > deadline:
                raise StageError(
                    f"The cluster's task at {address} did not answer within "
                    f"models.{job.name}.worker_timeout_seconds. Start it, or correct TF_CONFIG."
                )
            time.sleep(0.1)
