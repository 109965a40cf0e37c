"""Rows a second in training on one device, by precision and with CUDA graphs. It needs no peer."""

import argparse
import json
import os
import platform
import shutil
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

from benchmarks.harness import CRITEO, print_header, print_row
from benchmarks.training import ROWS, SHAPES, Model, shown
from ctrflow import cli
from ctrflow.startup import tune_process

_RULE = {"optimizer": "rowwise_adagrad", "learning_rate": 0.01}
MODELS = {name.lower(): shape | _RULE for name, shape in SHAPES.items()} | {
    "default": {"batch_size": 4096, "steps": 200, "target_statistics": False}
}
VARIANTS = {
    "fp32": {},
    "bf16": {"precision": "bf16"},
    "fp32, graphs": {"cuda_graphs": True},
    "bf16, graphs": {"precision": "bf16", "cuda_graphs": True},
}
_STEPS_ON_A_GPU = 1200
_PARTS = 4  # of a run. The first has the start-up and the capture, and is not timed


def main() -> None:
    options = _options()
    print(f"{_machine(options.device)}; scale: {options.scale:g}\n")
    with tempfile.TemporaryDirectory(prefix="ctrflow-bench-") as scratch:
        os.environ["CTRFLOW_HOME"] = f"{scratch}/home"
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
            os.environ.pop(name, None)
        _encode(folder := Path(scratch), max(round(ROWS * options.scale), 10_000))
        print_header("Model, rows/s", *VARIANTS)
        for name in options.models:
            steps = _STEPS_ON_A_GPU if options.device == "cuda" else MODELS[name]["steps"]
            part = max(round(steps * options.scale / _PARTS), 1)
            model = MODELS[name] | {"device": options.device, "steps": _PARTS * part}
            model |= {"report_every_steps": part, "eval_every_steps": 10**9, "drop_last": True}
            print_row(name, *(_rate(folder, model | own) for own in VARIANTS.values()))


def _encode(folder: Path, rows: int) -> None:
    for seed, (split, count) in enumerate({"train": rows, "valid": 2000}.items()):
        _ctrflow("synth", "--rows", count, "--seed", seed, "-o", folder / f"{split}.tsv")
    _stage("etl", folder, {})


def _rate(folder: Path, model: Model) -> str:
    """With the loader."""
    if model.get("cuda_graphs") and model["device"] == "cpu":
        return "needs a GPU"
    shutil.rmtree(folder / "run/train", ignore_errors=True)
    _stage("train", folder, model)
    first, *_, last = json.loads((folder / "run/train/main/history.json").read_text())["points"]
    rows = [own["step"] * model["batch_size"] for own in (first, last)]
    seconds = rows[1] / last["rows_per_second"] - rows[0] / first["rows_per_second"]
    return shown((rows[1] - rows[0]) / seconds)


def _stage(name: str, folder: Path, model: Model) -> None:
    data = CRITEO | {"train": "train.tsv", "valid": "valid.tsv"}
    etl = {"min_count": 1, "max_size": 200_000}
    config = {"name": "devices", "data": data, "etl": etl, "models": {"main": model}}
    (folder / "devices.json").write_text(json.dumps(config))
    _ctrflow(name, folder / "devices.json", "--out", folder / "run")


def _ctrflow(*arguments: object) -> None:
    """In this process, since starting one takes longer than a GPU trains."""
    with redirect_stdout(log := StringIO()), redirect_stderr(log):
        status = cli.main(list(map(str, arguments)))
    if status:
        sys.exit(f"ctrflow {arguments[0]} failed:\n{log.getvalue()[-4000:]}")


def _machine(device: str) -> str:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. Install a CUDA build of it, or give --device cpu.")
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    software = f"Python {platform.python_version()}; torch {torch.__version__}"
    return f"{name}; {len(os.sched_getaffinity(0))} cores; {software}"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.devices", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"by default all: {', '.join(MODELS)}")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="default: cuda")
    add("--scale", type=float, default=1, help="a factor on the rows and steps (default: 1)")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"{min(unknown)} is not a model. They are {', '.join(MODELS)}.")
    if options.scale <= 0:
        parser.error("--scale must be above zero.")
    options.models = options.models or list(MODELS)
    return options


if __name__ == "__main__":
    tune_process()
    main()
