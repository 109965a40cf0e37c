"""One rank's part of a job: plan, build, train."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ctrflow import storage
from ctrflow.dataset.encoded import Dataset, Split
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.interface import TrainableEmbeddings
from ctrflow.embeddings.joint import JointTables
from ctrflow.models.building import count_parameters
from ctrflow.models.kernels.threads import threads_worth
from ctrflow.training.id_dropout import DroppingSplit, IdDropout
from ctrflow.training.job import Emit, SingleProcess, TrainingJob
from ctrflow.training.loop import TrainingLoop
from ctrflow.training.machine import measure_ranks, offload_folder
from ctrflow.training.memory_plan import MemoryPlan
from ctrflow.training.pytorch.learner import TorchLearner
from ctrflow.training.pytorch.model import choose_device
from ctrflow.training.pytorch.process_group import TorchProcessGroup, explaining_lost_workers
from ctrflow.training.pytorch.rank_learner import RankLearner
from ctrflow.training.pytorch.threads import sharing_cores
from ctrflow.training.stopping import StopRequest


def run_alone(job: TrainingJob, emit: Emit, stop: StopRequest) -> storage.Json:
    with torch.random.fork_rng(devices=[]):  # the process may be a user's
        return _run(job, choose_device(job.config.device), None, emit, stop)


def run_in_group(
    job: TrainingJob, local_rank: int, local_ranks: int, emit: Emit, stop: StopRequest
) -> storage.Json:
    """torch.distributed has been initialised."""
    where = choose_device(job.config.device, local_rank, local_ranks)
    if where.type == "cuda":
        torch.cuda.set_device(where)
    with explaining_lost_workers(), _without_torchrecs_notices():
        return _run(
            job, where, TorchProcessGroup.form(where, job.config.worker_timeout_seconds), emit, stop
        )


@contextmanager
def _without_torchrecs_notices() -> Iterator[None]:
    """They are about its own use of torch, and come once from every rank."""
    for name in ("torchrec", "torch.fx._symbolic_trace"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "fbgemm::.* an autograd kernel was not registered")
        yield


def _run(
    job: TrainingJob,
    where: torch.device,
    ranks: TorchProcessGroup | None,
    emit: Emit,
    stop: StopRequest,
) -> storage.Json:
    group, settings, device = ranks or SingleProcess(), job.settings, Device(where)
    dataset = Dataset.load(folder := storage.locate(job.encoded))
    training, label_mean = dataset.open(folder, "train"), dataset.splits["train"].label_mean
    if settings.id_dropout and (dropout := IdDropout.of(folder, dataset, job.seed)):
        training = DroppingSplit(training, dropout)
    steps = f"{settings.steps:,} steps of {settings.batch_size:,} rows"
    workers = f", with {group.size} workers" if ranks else ""
    emit("say", f"{job.spec.architecture.name}, {steps}, on {where.type}{workers}")
    if settings.precision == "tf32" and where.type != "cuda":
        emit("warn", f"models.{job.name}.precision: tf32 has no effect on a CPU.")
    if not ranks and job.config.sharding.changed_keys():
        emit("warn", f"models.{job.name}.sharding has no effect with one worker.")
    machines = measure_ranks(
        job, group, torch.cuda.mem_get_info(where)[0] if where.type == "cuda" else None
    )
    batch_rows = min(settings.batch_size, training.rows)
    plan = MemoryPlan.announce(job, count_parameters(job.spec), batch_rows, machines, emit)
    tables = _tables(job, plan, device, ranks, training)
    multiplications = plan.parameters * batch_rows // group.size
    with sharing_cores(threads_worth(multiplications, torch.get_num_threads())):
        parts = job, tables, device, training, label_mean
        learner = RankLearner(*parts, ranks) if ranks else TorchLearner(*parts)
        summary = TrainingLoop(job, learner, group, emit, stop).run()
    return summary | {"device": where.type, "workers": group.size, "placement": plan.as_json()}


def _tables(
    job: TrainingJob,
    plan: MemoryPlan,
    device: Device,
    ranks: TorchProcessGroup | None,
    training: Split,
) -> TrainableEmbeddings:
    optimizer, offload = job.settings.table_optimizer, job.config.offload
    if ranks and plan.tables:
        from ctrflow.embeddings.sharded import ShardedTables

        sample = training.read(0, -(-plan.batch_rows // ranks.size))
        return ShardedTables(job.spec, plan.tables, device, optimizer, ranks.tensors, sample)
    files_in = offload_folder(job) if offload == "disk" else None
    return JointTables(job.spec, device, optimizer, offload=offload != "none", files_in=files_in)
