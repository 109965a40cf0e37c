"""The process of a local rank, or of a task of a local cluster."""

from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launch import serve
from ctrflow.training.stopping import StopRequest


def _work(job: TrainingJob, rank: int, meeting: str, emit: Emit, stop: StopRequest) -> Json:
    """The imports are late, so that signals are handled while TensorFlow loads."""
    from ctrflow.training.tensorflow.rank import Engine, run

    engine: Engine
    if job.config.engine == "horovod":
        from ctrflow.training.tensorflow import horovod_group, hybrid

        horovod_group.join_local_ranks(job, rank, meeting)
        with horovod_group.explaining_lost_workers():
            return run(job, hybrid.HybridParallel(job), emit, stop)
    if job.config.engine == "parameter_server":
        from ctrflow.training.tensorflow.parameter_servers import ParameterServers

        engine = ParameterServers.join(job, rank, meeting, emit)
    elif job.config.engine == "tpu":
        from ctrflow.training.tensorflow.tpu import Tpu

        engine = Tpu(job)
    else:
        engine = Engine(job)
    return run(job, engine, emit, stop)


if __name__ == "__main__":
    serve(_work)
