"""The room that a rank has."""

import resource
import shutil
import socket
import tempfile
from pathlib import Path

from pydantic import BaseModel

from ctrflow import storage
from ctrflow.errors import UserError
from ctrflow.resources import usable_memory
from ctrflow.training.job import ProcessGroup, TrainingJob


class Machine(BaseModel):
    host: str
    memory: int  # shared by the host's ranks
    process_memory: int  # this rank's own limit
    gpu_memory: int | None
    disk: int  # free, where offloaded tables would go

    @classmethod
    def measure(cls, job: TrainingJob, gpu_memory: int | None) -> "Machine":
        memory = usable_memory()
        limits = [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)
        ]
        return cls(
            host=socket.gethostname(),
            memory=memory,
            process_memory=min([memory, *(n for n in limits if n != resource.RLIM_INFINITY)]),
            gpu_memory=gpu_memory,
            disk=shutil.disk_usage(offload_folder(job)).free,
        )


def measure_ranks(
    job: TrainingJob, process_group: ProcessGroup, gpu_memory: int | None
) -> list[Machine]:
    measured = process_group.gather(Machine.measure(job, gpu_memory).model_dump())
    return [Machine.model_validate(machine) for machine in measured]


def offload_folder(job: TrainingJob) -> Path:
    if job.config.offload == "disk" and (chosen := job.config.offload_folder):
        if not Path(chosen).is_dir():
            raise UserError(f"models.{job.name}.offload_folder {chosen} is no folder. Create it.")
        return Path(chosen)
    beside_model = storage.locate(job.model).parent
    return Path(beside_model.path if storage.is_local(beside_model) else tempfile.gettempdir())
