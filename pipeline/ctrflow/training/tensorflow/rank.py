"""One rank's part of a job: plan, build, train."""

import tensorflow as tf

from ctrflow import storage
from ctrflow.dataset.encoded import Dataset
from ctrflow.training.job import Emit, ProcessGroup, SingleProcess, TrainingJob
from ctrflow.training.loop import TrainingLoop
from ctrflow.training.machine import Machine, measure_ranks
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.stopping import StopRequest
from ctrflow.training.tensorflow.devices import choose_device, share_cores
from ctrflow.training.tensorflow.layer_shapes import LayerShapes
from ctrflow.training.tensorflow.learner import TensorFlowLearner


class Engine:
    """One process. The other ways to run extend it."""

    def __init__(self, job: TrainingJob, device: str | None = None) -> None:
        share_cores()
        self.job, self.device = job, device or choose_device(job.config.device)
        self.process_group: ProcessGroup = SingleProcess()
        self.workers, self.description = 1, f"TensorFlow on {self.device}"

    def machines(self) -> list[Machine]:
        """Those that hold tables. TensorFlow tells no GPU's size, so `memory_limit` has to."""
        return measure_ranks(
            self.job, self.process_group, 1 << 62 if self.device != "cpu" else None
        )

    def learner(self, plan: MemoryPlan, label_mean: float) -> TensorFlowLearner:
        return TensorFlowLearner(self.job, plan, label_mean)


def run(job: TrainingJob, engine: Engine, emit: Emit, stop: StopRequest) -> storage.Json:
    settings, training = job.settings, Dataset.load(storage.locate(job.encoded)).splits["train"]
    steps = f"{settings.steps:,} steps of {settings.batch_size:,} rows"
    emit("say", f"{steps}, with {engine.description}" + (", under XLA" if job.config.xla else ""))
    if settings.precision == "tf32" and engine.device != "cuda":
        emit("warn", f"models.{job.name}.precision: tf32 has no effect without a GPU.")
    if engine.process_group.size == 1 and job.config.sharding.changed_keys():
        emit("warn", f"models.{job.name}.sharding has no effect with one worker.")
    tf.config.experimental.enable_tensor_float_32_execution(settings.precision == "tf32")
    parameters, batch_rows = LayerShapes(job.spec).size, min(settings.batch_size, training.rows)
    plan = MemoryPlan.announce(job, parameters, batch_rows, engine.machines(), emit)
    learner = engine.learner(plan, training.label_mean)
    summary = TrainingLoop(job, learner, engine.process_group, emit, stop).run()
    return summary | {
        "device": engine.device,
        "workers": engine.workers,
        "placement": plan.as_json(),
    }
