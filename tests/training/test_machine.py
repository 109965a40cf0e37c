"""Training on a machine that is busy, limited by a container, read-only or full."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from ctrflow import UserError, resources
from ctrflow.training.pytorch.model import choose_device
from support import read
from training_support import COMMAND, prepare, train

MOUNTING = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
# Many small operations, each of which waits for all of torch's threads.
WIDE = {"architecture": "autofm", "bottom_mlp": None, "top_mlp": [256, 256], "batch_size": 900}


@contextmanager
def others_using_every_core():
    spinning = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spinning) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


@pytest.mark.integration
def test_threads_do_not_spin_away_the_cores_of_a_busy_machine():
    """By CPU time, which other tests hardly change. `make bench BENCH=busy` measures the rates."""
    prepare(one=WIDE | {"steps": 400}, two=WIDE | {"steps": 400})
    used = {}
    with others_using_every_core():
        for name, threads in {"one": "1", "two": "2"}.items():
            before, environment = os.times(), os.environ | {"OMP_NUM_THREADS": threads}
            subprocess.run([*COMMAND, *train(name)], env=environment, check=True)
            used[name] = sum(os.times()[2:4]) - sum(before[2:4])
    assert used["two"] < 1.6 * used["one"]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "3000", "cpu/cpu.cfs_period_us": "1000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 8),
    ],
)
def test_a_cpu_quota_limits_the_cores(monkeypatch, tmp_path, membership, files, cores):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert resources.usable_cores() == cores


def test_a_gpu_that_torch_lists_and_cannot_use_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="finds no GPU"):
        choose_device("cuda")


@pytest.mark.integration
def test_kernels_load_where_no_folder_takes_their_cache():
    source = Path(resources.__file__).parent
    modules = ["readers.kernels.cells", "etl.lookup_kernels", "embeddings.numba_update"]
    code = "".join(f"import ctrflow.{name}; " for name in [*modules, "models.kernels.fused_dlrm"])
    code += "from ctrflow.models.kernels import dots; dots.load()"
    script = 'mount --bind "$0" "$0"; mount -o remount,ro,bind "$0"; exec "$@"'
    homeless = os.environ | {"HOME": str(source), "XDG_CACHE_HOME": str(source)}
    command = [*MOUNTING, script, source, sys.executable, "-c", code]
    done = subprocess.run(command, env=homeless, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.integration
def test_a_full_disk_is_named_and_the_same_command_resumes():
    prepare(m={"embedding_dim": 512, "bottom_mlp": [512], "top_mlp": [2048], "steps": 2})
    Path("small").mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs small; cp -r out small/
        "$@" 2>full.txt || echo $? >status.txt
        mount -o remount,size=200m small; "$@"; cp small/out/train/m/summary.json .
    """
    command = [*COMMAND, "train", "config.yaml", "--out", "small/out"]
    subprocess.run([*MOUNTING, script, "-", *command], check=True)
    message = Path("full.txt").read_text().splitlines()[-1]
    assert message.startswith(
        f"error: No space left on the disk of {Path('small/out').absolute()},"
    )
    assert message.endswith("the same command resumes from there.")
    assert (Path("status.txt").read_text(), read("summary.json")["steps"]) == ("1\n", 2)
