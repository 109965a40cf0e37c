"""Replicas under `TPUStrategy`, each with a copy of the whole model and static shapes."""

import socket
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ctrflow.errors import UserError
from ctrflow.training.job import TrainingJob
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.tensorflow.devices import choose_device
from ctrflow.training.tensorflow.environment import INSTALL_FOR_TPU, is_tpu_name, tpu_address
from ctrflow.training.tensorflow.learner import TensorFlowLearner
from ctrflow.training.tensorflow.rank import Engine
from ctrflow.training.tensorflow.step_graphs import Collectives, Feed

_SIMULATED_CORES = 2
_SECONDS_TO_CONNECT = 10


class Tpu(Engine):
    def __init__(self, job: TrainingJob) -> None:
        address = tpu_address(job.name, job.config)
        is_simulated = address == "simulated"
        super().__init__(job, choose_device("cpu") if is_simulated else "tpu")
        self._strategy = _on_cpus() if is_simulated else _connect(job.name, address)
        self.workers = self._strategy.num_replicas_in_sync
        cores = "CPU devices in place of a TPU" if is_simulated else "TPU cores"
        self.description = f"TensorFlow on {self.workers} {cores}"

    def learner(self, plan: MemoryPlan, label_mean: float) -> TensorFlowLearner:
        with self._strategy.scope():
            return _ReplicasLearner(self.job, plan, label_mean, self._strategy)


class _Replicas(Collectives):
    def average_layers(self, changes: tf.Tensor) -> tf.Tensor:
        return tf.distribute.get_replica_context().all_reduce("mean", changes)

    def average_rows(self, gradients: tf.Tensor) -> tf.Tensor:
        return self.average_layers(gradients)


class _ReplicasLearner(TensorFlowLearner):
    def __init__(
        self,
        job: TrainingJob,
        plan: MemoryPlan,
        label_mean: float,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._strategy, self.replicas = strategy, strategy.num_replicas_in_sync
        super().__init__(job, plan, label_mean)

    def collectives(self) -> Collectives:
        return _Replicas(self.groups)

    def graph(self, function: Callable[[Feed], Any]) -> Callable[[list[Feed]], Any]:
        strategy = self._strategy

        def on_replicas(feeds: list[Feed]) -> Any:
            spread = strategy.experimental_distribute_values_from_function(
                lambda context: feeds[context.replica_id_in_sync_group]
            )
            results = strategy.run(function, (spread,))
            if isinstance(results, tuple):
                return [strategy.reduce("mean", result, axis=None) for result in results]
            return tf.concat(strategy.experimental_local_results(results), 0)

        traced: Callable[[list[Feed]], Any] = tf.function(on_replicas, autograph=False)
        return traced


def _on_cpus() -> tf.distribute.Strategy:
    cores = [tf.config.LogicalDeviceConfiguration()] * _SIMULATED_CORES
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cores)
    return tf.distribute.MirroredStrategy([f"/cpu:{at}" for at in range(_SIMULATED_CORES)])


def _connect(name: str, address: str) -> tf.distribute.Strategy:
    """Only for a name does the resolver ask the cloud's metadata server and its TPU API."""
    try:
        if address.startswith("grpc://"):  # TensorFlow would wait for it for ever
            host, _, port = address.removeprefix("grpc://").rpartition(":")
            socket.create_connection((host, int(port)), _SECONDS_TO_CONNECT).close()
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except Exception as error:  # the cloud's clients have errors of their own
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        needs = f" {INSTALL_FOR_TPU}" if address == "local" else ""
        if is_tpu_name(address):
            needs = " A name is looked up in this VM's project and zone, on Google Cloud alone."
        raise UserError(
            f"No TPU answers at {address}: {reason}. Correct models.{name}.tpu or TPU_NAME, or "
            f"try the model on CPUs with tpu: simulated.{needs}"
        ) from None
    return tf.distribute.TPUStrategy(resolver)
