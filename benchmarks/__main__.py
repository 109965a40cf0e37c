"""Runs the benchmarks, and prints their tables in Markdown. It needs an otherwise idle Linux."""

import argparse
import os
import platform
import re
import signal
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import (
    accuracy,
    data_sets,
    default_model,
    etl,
    outcomes,
    past,
    scale,
    serving,
    training,
)
from benchmarks.harness import Bench

SUITES = {
    "etl": etl.against_peers,
    "next_day": etl.next_day,
    "growth": etl.growth,
    "training": training.against_torchrec,
    "sharded": training.sharded,
    "offload": training.offloaded,
    "tensorflow": training.against_keras,
    "checkpoints": training.checkpoints,
    "default": default_model.against_release_1,
    "whole": default_model.from_a_raw_file,
    "scale": scale.hundred_million,
    "busy": training.busy,
    "requests": serving.request_transform,
    "triton": serving.against_release_1,
    "endurance": serving.endurance,
    "files": serving.files,
    "tables": serving.tables,
    "metrics": serving.metrics,
    "accuracy": accuracy.on_real_data,
    "synthetic": accuracy.on_synthetic_data,
    "combinations": accuracy.on_id_tables,
    "past": past.on_real_logs,
    "drifting": past.on_generated_logs,
    "uncounted": past.without_counters,
    "counting": past.cost,
    "counting_growth": past.growth,
    "tasks": outcomes.of_tasks,
    "sharing": outcomes.of_sharing,
    "sequences": outcomes.of_sequences,
}
_OF_KUAIRAND = {"past", "uncounted", "tasks", "sharing", "sequences"}


def main() -> None:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch folder goes
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {name[1] if name else platform.machine()}"
    blas = next((own["architecture"] for own in threadpool_info() if "architecture" in own), "?")
    software = f"Python {platform.python_version()}; OpenBLAS's kernels for {blas}"
    print(f"{machine}; {software}; training on {options.device}")
    print(f"Repeats: {options.repeats}; scale: {options.scale:g}")
    with tempfile.TemporaryDirectory(prefix="ctrflow-bench-") as scratch:
        settings = options.repeats, options.scale, options.device, options.data.absolute()
        bench = Bench(Path(scratch), *settings)
        for suite in options.suites:
            print(f"\n## {suite}\n", flush=True)
            SUITES[suite](bench)


def _options() -> argparse.Namespace:
    """What a late suite needs is checked here, and not an hour on."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"by default all: {', '.join(SUITES)}")
    add("--repeats", type=int, default=3, help="runs of each contestant, or seeds (default: 3)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="where to train (default: cpu)")
    add("--scale", type=float, default=1, help="a factor on the rows and steps (default: 1)")
    add("--data", type=Path, default="data", help="where `ctrflow fetch` wrote (default: data)")
    options = parser.parse_args()
    has_kuairand = (options.data / "kuairand").is_dir()  # which `ctrflow fetch` does not provide
    options.suites = options.suites or [
        name for name in SUITES if has_kuairand or name not in _OF_KUAIRAND
    ]
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"{min(unknown)} is not a suite. They are {', '.join(SUITES)}.")
    if not (options.repeats > 0 and options.scale > 0):
        parser.error("--repeats and --scale must be above zero.")
    missing = [name for name in data_sets.FETCHED if not (options.data / name).is_dir()]
    if missing and "accuracy" in options.suites:
        commands = " && ".join(f"ctrflow fetch {name}" for name in missing)
        parser.error(f"{options.data} lacks the accuracy's data. Give --data, or run: {commands}")
    if _OF_KUAIRAND & {*options.suites} and not has_kuairand:
        parser.error(f"{options.data} lacks kuairand, laid out as in the tutorial. Give --data.")
    if options.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            parser.error("torch finds no GPU. Install a CUDA build of it, or leave out --device.")
    return options


if __name__ == "__main__":
    main()
