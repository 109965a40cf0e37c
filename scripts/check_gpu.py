"""Runs the GPU tests and the training benchmark on a machine that has no network.

That machine needs only torch, NumPy, Numba and Arrow. `gather` downloads the rest beforehand.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INSTALLED = {"torch", "numpy", "numba", "pyarrow"}
# MLflow without its server, which takes Alembic for its database; and what the tests import.
ADDED = ["mlflow-skinny", "alembic", "hypothesis", "psutil", "scikit-learn"]
ADDED += ["pytest", "pytest-timeout", "pytest-xdist"]
GLIBCS = ["2014", *(f"_2_{minor}" for minor in range(17, 29))]  # pip matches each exactly


def gather(options: argparse.Namespace) -> int:
    listed = options.installed.read_text().splitlines() if options.installed else []
    installed = INSTALLED | set(map(_name, listed))
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [own for own in [*needs, *ADDED] if _name(own) not in {"mlflow", *installed}]
    with tempfile.TemporaryDirectory(prefix="ctrflow-wheels-") as scratch:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        command += [f"--constraint={ROOT / 'constraints.txt'}", f"--dest={scratch}"]
        command += [f"--platform=manylinux{glibc}_{options.processor}" for glibc in GLIBCS]
        if subprocess.call([*command, f"--python-version={options.python_version}", *wanted]):
            return 1
        options.wheels.mkdir(parents=True, exist_ok=True)
        for older in options.wheels.glob("*.whl"):
            older.unlink()
        for wheel in Path(scratch).iterdir():
            if _name(wheel.name.partition("-")[0]) not in installed:
                shutil.move(wheel, options.wheels)
    sizes = [wheel.stat().st_size for wheel in options.wheels.glob("*.whl")]
    print(f"{options.wheels} has {len(sizes)} wheels, of {sum(sizes) / 2**20:.0f} MiB.")
    return 0


def run(options: argparse.Namespace) -> int:
    wheels = _suitable_wheels(options.wheels)
    if options.device == "cuda" and subprocess.call(
        [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    ):
        sys.exit("torch finds no GPU. Install a CUDA build of it, or give --device cpu.")
    with tempfile.TemporaryDirectory(prefix="ctrflow-gpu-") as scratch:
        for wheel in wheels:  # unpacked, since the machine may have no pip
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(f"{scratch}/site")
        paths = f"{scratch}/site", ROOT / "pipeline", ROOT / "operators", ROOT
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "CTRFLOW_TEST_DEVICE": options.device,
        }
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if options.device == "cpu" else {}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles the wheels
        benchmark = ["benchmarks.devices", f"--device={options.device}", f"--scale={options.scale}"]
        parts = {
            "tests": [*_pytest(scratch), *options.pytest],
            "benchmark": [*benchmark, *options.models],
        }
        failed = [
            name
            for name, command in parts.items()
            if options.only in (None, name)
            and subprocess.call([sys.executable, "-m", *command], cwd=ROOT, env=environment)
        ]
    print(f"Failed: the {' and the '.join(failed)}." if failed else f"Passed on {options.device}.")
    return bool(failed)


def _pytest(scratch: str) -> list[str]:
    """It names the files, since collecting the others would import Airflow and TensorFlow."""
    files = [
        str(file.relative_to(ROOT))
        for file in sorted((ROOT / "tests").rglob("test_*.py"))
        if "NEEDS_GPU" in file.read_text() and file.parent.name != "tensorflow"
    ]
    processes = min(len(os.sched_getaffinity(0)) // 2, 8)
    parallel = f"--numprocesses={processes if processes > 1 else 0}"
    return ["pytest", "-m", "gpu", "--quiet", parallel, f"--basetemp={scratch}/tests", *files]


def _suitable_wheels(folder: Path) -> list[Path]:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    remedy = f"With a network, run: python scripts/check_gpu.py gather --python-version {version}"
    if not (wheels := sorted(folder.glob("*.whl"))):
        sys.exit(f"{folder} has no wheels. {remedy}")
    for wheel in wheels:
        if wheel.name.split("-")[-2] not in ("none", "abi3", f"cp{version.replace('.', '')}"):
            sys.exit(f"{wheel} is for another Python than {version}. {remedy}")
    return wheels


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    gathering = commands.add_parser("gather", help="replace the wheels; this needs a network")
    running = commands.add_parser("run", help="test and measure; pytest gets what follows --")
    for own, work in ((gathering, gather), (running, run)):
        own.add_argument("--wheels", type=Path, default=ROOT / ".whl", help="default: .whl")
        own.set_defaults(work=work)
    add, version = gathering.add_argument, f"{sys.version_info.major}.{sys.version_info.minor}"
    add("--python-version", default=version, help="of the GPU machine (default: this one's)")
    add("--processor", choices=["x86_64", "aarch64"], default="x86_64", help="default: x86_64")
    add("--installed", type=Path, help="its `pip freeze`, or names by line, to leave those out")
    add = running.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="default: cuda")
    add("--only", choices=["tests", "benchmark"], help="default: both")
    add("--scale", type=float, default=1, help="a factor on the benchmark's rows and steps")
    add("--models", nargs="+", default=[], metavar="MODEL", help="to measure (default: all)")
    add("pytest", nargs="*", help="after --, such as: -k dlrm")
    options = parser.parse_args()
    if getattr(options, "installed", None) and not options.installed.is_file():
        parser.error(f"{options.installed} is not a file. Save `pip freeze` of the GPU machine.")
    return options


if __name__ == "__main__":
    chosen = _options()
    sys.exit(chosen.work(chosen))
