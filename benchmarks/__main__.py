"""Runs the benchmarks, and prints their tables in Markdown. It needs an otherwise idle Linux."""

import argparse
import os
import platform
import re
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import accuracy, etl, serving, training
from benchmarks.harness import Bench

SUITES = {
    "etl": etl.against_peers,
    "growth": etl.growth,
    "training": training.against_torchrec,
    "sharded": training.sharded,
    "offload": training.offloaded,
    "tensorflow": training.against_keras,
    "checkpoints": training.checkpoints,
    "default": training.default_model,
    "requests": serving.request_transform,
    "triton": serving.triton,
    "metrics": serving.metrics,
    "accuracy": accuracy.on_real_data,
    "synthetic": accuracy.on_synthetic_data,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--repeats", type=int, default=3, help="also the accuracy's seeds")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for training")
    parser.add_argument("--scale", type=float, default=1, help="of the rows and steps")
    parser.add_argument("--data", type=Path, default="data", help="where `ctrflow fetch` writes")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"{min(unknown)} is not a suite. They are {', '.join(SUITES)}.")
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {name[1] if name else platform.machine()}"
    blas = next((own["architecture"] for own in threadpool_info() if "architecture" in own), "?")
    software = f"Python {platform.python_version()}; OpenBLAS's kernels for {blas}"
    print(f"{machine}; {software}; training on {options.device}")
    with tempfile.TemporaryDirectory(prefix="ctrflow-bench-") as scratch:
        settings = options.repeats, options.scale, options.device, options.data.absolute()
        bench = Bench(Path(scratch), *settings)
        for suite in options.suites or SUITES:
            print(f"\n## {suite}\n", flush=True)
            SUITES[suite](bench)


if __name__ == "__main__":
    main()
