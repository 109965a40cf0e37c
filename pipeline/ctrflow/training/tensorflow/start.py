"""Starting TensorFlow's processes.

TensorFlow never loads in the stage's own: its devices and cluster can be set only once a process.
"""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ctrflow import progress
from ctrflow.config import ModelConfig
from ctrflow.errors import StageError
from ctrflow.storage import Json
from ctrflow.training.interpreter import last_words
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.launch import Workers, run_workers, worker_names
from ctrflow.training.stopping import StopRequest
from ctrflow.training.tensorflow.cluster import Cluster, local_tasks
from ctrflow.training.tensorflow.environment import find_interpreter

_PACKAGE = "ctrflow.training.tensorflow"
_TITLES = {"chief": "The coordinator", "ps": "Server {}", "worker": "Worker {}"}


def start(job: TrainingJob, emit: Emit, stop: StopRequest) -> Json:
    config, spare = job.config, frozenset[int]()
    names = worker_names(config.workers)
    if config.engine == "parameter_server":
        tasks = local_tasks(config.servers or 1, config.workers)
        tasks = tasks[:1] if Cluster.from_environment() else tasks
        names = [_TITLES[task.type].format(task.index) for task in tasks]
        spare = frozenset(rank for rank, task in enumerate(tasks) if task.type == "worker")
    workers = Workers(f"{_PACKAGE}.worker", names, find_interpreter(job.name, config), spare)
    return run_workers(job, workers, emit, stop)


def serve_cluster(models: Mapping[str, ModelConfig]) -> None:
    """Where `TF_CONFIG` makes this command a server or a worker, be that until it is stopped."""
    for name, config in models.items():
        cluster = Cluster.from_environment() if config.engine == "parameter_server" else None
        if cluster and (task := cluster.task).type != "chief":
            title = _TITLES[task.type].format(task.index)
            progress.say(f"{title} serves at {cluster.address} until it is stopped.")
            _run(name, config, [f"{_PACKAGE}.grpc_servers", config.device], title)


def write_saved_model(name: str, config: ModelConfig, model: Path, target: Path) -> None:
    arguments = [f"{_PACKAGE}.saved_model", str(model), str(target)]
    _run(name, config, arguments, f"Writing the SavedModel of {name}")


def _run(name: str, config: ModelConfig, arguments: Sequence[str], title: str) -> None:
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        own = Path(scratch, "process")
        with find_interpreter(name, config).start(arguments, own, {}) as process:
            try:
                status = process.wait()
            finally:
                process.kill()
        if status:
            raise StageError(f"{title} ended with status {status}.{last_words(own)}")
