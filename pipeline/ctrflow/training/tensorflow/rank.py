"""One rank's part of a job: plan, build, train."""

import tensorflow as tf

from ctrflow import storage
from ctrflow.data.encoded import Dataset
from ctrflow.training.job import Alone, Emit, Job, Team
from ctrflow.training.loop import TrainingLoop
from ctrflow.training.machine import Machine, measure_team
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.stopping import StopRequest
from ctrflow.training.tensorflow.devices import choose_device, share_cores
from ctrflow.training.tensorflow.layout import Layout
from ctrflow.training.tensorflow.learner import TensorFlowLearner


class Engine:
    """One process. The other ways to run extend it."""

    def __init__(self, job: Job, device: str | None = None) -> None:
        share_cores()
        self.job, self.device = job, device or choose_device(job.config.device)
        self.team: Team = Alone()
        self.workers, self.description = 1, f"TensorFlow on {self.device}"

    def machines(self) -> list[Machine]:
        """Those that hold tables. TensorFlow tells no GPU's size, so `memory_limit` has to."""
        return measure_team(self.job, self.team, 1 << 62 if self.device != "cpu" else None)

    def learner(self, plan: MemoryPlan, label_mean: float) -> TensorFlowLearner:
        return TensorFlowLearner(self.job, plan, label_mean)


def run(job: Job, engine: Engine, emit: Emit, stop: StopRequest) -> storage.Json:
    settings, training = job.settings, Dataset.load(storage.locate(job.encoded)).splits["train"]
    steps = f"{settings.steps:,} steps of {settings.batch_size:,} rows"
    emit("say", f"{steps}, with {engine.description}" + (", under XLA" if job.config.xla else ""))
    if settings.precision == "tf32" and engine.device != "cuda":
        emit("warn", f"models.{job.name}.precision: tf32 has no effect without a GPU.")
    if engine.team.size == 1 and job.config.sharding.changed_keys():
        emit("warn", f"models.{job.name}.sharding has no effect with one worker.")
    tf.config.experimental.enable_tensor_float_32_execution(settings.precision == "tf32")
    parameters, batch_rows = Layout(job.spec).size, min(settings.batch_size, training.rows)
    plan = MemoryPlan.announce(job, parameters, batch_rows, engine.machines(), emit)
    learner = engine.learner(plan, training.label_mean)
    summary = TrainingLoop(job, learner, engine.team, emit, stop).run()
    return summary | {
        "device": engine.device,
        "workers": engine.workers,
        "placement": plan.as_json(),
    }
