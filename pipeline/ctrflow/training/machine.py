"""The room that a rank has."""

import os
import resource
import shutil
import socket
import tempfile
from pathlib import Path

from pydantic import BaseModel

from ctrflow import storage
from ctrflow.errors import UserError
from ctrflow.training.job import Job, Team


class Machine(BaseModel):
    host: str
    memory: int  # shared by the host's ranks
    process_memory: int  # this rank's own limit
    gpu_memory: int | None
    disk: int  # free, where offloaded tables would go

    @classmethod
    def measure(cls, job: Job, gpu_memory: int | None) -> "Machine":
        memory = min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits())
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


def measure_team(job: Job, team: Team, gpu_memory: int | None) -> list[Machine]:
    measured = team.gather(Machine.measure(job, gpu_memory).model_dump())
    return [Machine.model_validate(machine) for machine in measured]


def offload_folder(job: Job) -> Path:
    if job.config.offload == "disk" and (chosen := job.config.offload_folder):
        if not Path(chosen).is_dir():
            raise UserError(f"models.{job.name}.offload_folder {chosen} is no folder. Create it.")
        return Path(chosen)
    beside_model = storage.locate(job.model).parent
    return Path(beside_model.path if storage.is_local(beside_model) else tempfile.gettempdir())


def _cgroup_limits() -> list[int]:
    """Of this process's control group and those above it, in version 2 or 1."""
    limits, membership = [1 << 62], Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                file = Path(f"/sys/fs/cgroup/{controllers}{folder}", name)
                if file.is_file() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits
