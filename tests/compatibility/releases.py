"""The releases that today's code must stay true to, and a way to run each one's own code."""

import io
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

HERE = Path(__file__).parent
_UNPACKED = HERE.parents[1] / ".pytest_cache/d/releases"
# ctrflow's editable install would fill in silently for a copy that is not found.
_LAUNCH = """
import importlib, json, pathlib, sys
answer = importlib.import_module(sys.argv[1]).main(pathlib.Path(sys.argv[2]))
own = ("ctrflow", "ctrflow_airflow", "support")
files = [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] in own]
pathlib.Path("answer.json").write_text(json.dumps({"answer": answer, "files": files}))
"""


@cache
def _read(path):
    return yaml.safe_load(path.read_text())


@dataclass(frozen=True)
class Release:
    folder: Path

    def __str__(self):
        return self.folder.name

    def read(self, name):
        return _read(self.folder / f"{name}.yaml")

    def run(self, module, work, **environment):
        """What `main` of one of this folder's modules returns, on the release's own ctrflow."""
        source, scripts = work / "source", work / "scripts"
        source.symlink_to(self.source())
        scripts.mkdir()
        (scripts / "compatibility").symlink_to(HERE)  # without today's other tests
        paths = [scripts, *(source / root for root in ("pipeline", "operators", "tests"))]
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
        environment |= {"NUMBA_OPT": "0"}  # its kernels run on a few rows
        done = subprocess.run(
            [sys.executable, "-P", "-c", _LAUNCH, f"compatibility.{module}", self.folder],
            cwd=work,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        result = json.loads((work / "answer.json").read_text())
        assert result["files"]
        foreign = [file for file in result["files"] if not Path(file).is_relative_to(source)]
        assert not foreign, f"{self} imported {foreign}"
        return result["answer"]

    def source(self):
        """Unpacked once a checkout, so that its bytecode and kernels are compiled only once."""
        folder = _UNPACKED / self.read("interface")["commit"]
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                self.unpack(draft := folder.with_suffix(".draft"))
                draft.rename(folder)
        return folder

    def unpack(self, target):
        commit = self.read("interface")["commit"]
        archive = ["git", "-C", HERE.parents[1], "archive", "--format=zip", commit]
        try:
            done = subprocess.run(archive, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"git cannot read {self}, commit {commit}. Use a clone with its whole history.")
        zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(target)


RELEASES = [Release(folder) for folder in sorted(HERE.glob("release_*"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=str)


def of_each_release(cases):
    """Parametrizes `release`, and `case` with each item of `cases(release)`."""
    pairs = [(release, case) for release in RELEASES for case in cases(release)]
    return pytest.mark.parametrize(("release", "case"), pairs, ids=str)
