"""Running contestants as processes of their own, in turns, and printing the results."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ctrflow.onboarding import synthetic_logs

PEERS = Path(__file__).with_name("peers")
CRITEO = {
    "columns": synthetic_logs.COLUMNS,
    "label": synthetic_logs.LABEL,
    "dense": synthetic_logs.DENSE,
    "categorical": synthetic_logs.CATEGORICAL,
}
_SECONDS_BETWEEN_LOOKS = 0.2
_RELEASE_1 = "9e111de"


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int  # the sum of each of its processes' own
    output: str
    log: str
    was_killed: bool
    least_free_bytes: int  # of the scratch folder's disk

    @property
    def result(self) -> Any:
        return json.loads(self.output.splitlines()[-1])


@dataclass(frozen=True)
class Bench:
    scratch: Path
    repeats: int
    scale: float
    device: str
    data: Path

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)

    def emptied(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        (self.scratch / name).mkdir(parents=True)
        return self.scratch / name

    def logs(self, rows: int, seed: int = 0) -> Path:
        if not (path := self.scratch / f"logs-{rows}-{seed}.tsv").exists():
            self.ctrflow("synth", "--rows", rows, "--seed", seed, "-o", path)
        return path

    def config(self, name: str, **sections: Any) -> Path:
        path = self.scratch / f"{name}.json"
        path.write_text(json.dumps({"name": name, **sections}, default=str))
        return path

    def ctrflow(self, *arguments: object) -> Finished:
        return self.run(sys.executable, "-m", "ctrflow", *arguments)

    def run(self, *command: object, until: Callable[[float, str], bool] | None = None) -> Finished:
        """It is killed once `until` holds for its seconds and its log so far."""
        environment = os.environ | {"CTRFLOW_HOME": str(self.scratch / "home")}
        environment.pop("MLFLOW_TRACKING_URI", None)
        environment.pop("MLFLOW_REGISTRY_URI", None)
        output, log, peaks = self.scratch / "output.txt", self.scratch / "log.txt", {}
        with output.open("w") as stdout, log.open("w") as stderr:
            started, free = time.perf_counter(), []
            process = subprocess.Popen(
                list(map(str, command)), stdout=stdout, stderr=stderr, env=environment
            )
            while process.returncode is None:
                peaks |= _peaks(process.pid)
                free.append(shutil.disk_usage(self.scratch).free)
                if is_killed := bool(
                    until and until(time.perf_counter() - started, log.read_text())
                ):
                    process.kill()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_BETWEEN_LOOKS)
            seconds = time.perf_counter() - started
        if process.returncode and not is_killed:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text()[-4000:]}")
        return Finished(
            seconds, sum(peaks.values()), output.read_text(), log.read_text(), is_killed, min(free)
        )

    def in_turns(self, contestants: Mapping[str, Callable[[], Any]]) -> dict[str, list[Any]]:
        """So that a machine whose speed drifts slows all alike."""
        rounds = [[run() for run in contestants.values()] for _ in range(self.repeats)]
        return dict(zip(contestants, map(list, zip(*rounds, strict=True)), strict=True))

    def medians(self, contestants: Mapping[str, Callable[[], float]]) -> list[float]:
        return [statistics.median(values) for values in self.in_turns(contestants).values()]


@cache
def python_of_release_1(bench: Bench) -> tuple[str, ...]:
    """A Python whose ctrflow is that release's, from git."""
    archive, folder = bench.scratch / "release_1.tar", bench.emptied("release_1_source")
    bench.run("git", "-C", PEERS.parents[1], "archive", "-o", archive, _RELEASE_1, "pipeline")
    with tarfile.open(archive) as stream:
        stream.extractall(folder, filter="data")
    return "env", f"PYTHONPATH={folder / 'pipeline'}", sys.executable


def side_program(environment: str, name: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ctrflow")
    path = Path(os.environ.get("CTRFLOW_CACHE", usual), environment, "bin", name)
    if not path.exists():
        sys.exit(f"{path} is missing. Run: make {environment}")
    return path


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _peaks(pid: int) -> dict[int, int]:
    peaks = {}
    with suppress(psutil.Error, OSError):
        for own in [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]:
            if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{own}/status").read_text()):
                peaks[own] = int(match[1]) << 10
    return peaks
