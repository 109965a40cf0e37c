"""An architecture's fused step, as one operation of a step's graph."""

import os
from collections.abc import Callable
from importlib.util import find_spec

import tensorflow as tf

from ctrflow.models.kernels.threads import threads_worth
from ctrflow.resources import usable_cores
from ctrflow.training.job import TrainingJob
from ctrflow.training.memory_plan import MemoryPlan

Kernel = Callable[..., list[tf.Tensor]]


def layers_kernel(job: TrainingJob, plan: MemoryPlan) -> Kernel | None:
    """With the arguments and results of `FusedStep.run`. It cannot leave this process."""
    config = job.config
    if config.engine != "single" or config.xla or job.settings.precision == "bf16":
        return None
    is_installed = all(map(find_spec, ("numba", "scipy", "threadpoolctl")))
    if tf.config.get_visible_devices("GPU") or not is_installed:
        return None
    cores = int(os.environ.get("OMP_NUM_THREADS", 0)) or usable_cores()
    threads = threads_worth(plan.parameters * plan.batch_rows, cores)
    kind, settings = job.spec.architecture.network_class, job.spec.architecture.settings
    if not (fused := kind.fused_step(settings, job.spec.signature, plan.batch_rows, threads)):
        return None
    return lambda *inputs: tf.numpy_function(fused.run, inputs, [tf.float32] * 3)
