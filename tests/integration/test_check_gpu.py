"""The command for a borrowed GPU machine, in an environment that has as little as one may."""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support import ROOT
from training_support import ISOLATED

SCRIPT = ROOT / "scripts/check_gpu.py"


def link_with_requirements(name, site):
    package = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for own in map(Requirement, package.requires or []):
        if not own.marker or own.marker.evaluate({"extra": ""}):
            link_with_requirements(own.name, site)


def test_it_passes_with_four_packages_the_wheels_and_no_network():
    subprocess.run([sys.executable, SCRIPT, "gather", "--wheels=wheels"], check=True)
    venv.create(bare := Path("bare").absolute(), symlinks=True)
    for name in ("torch", "numpy", "numba", "pyarrow"):
        link_with_requirements(name, Path(sysconfig.get_path("purelib", vars={"base": bare})))
    python = [*ISOLATED, bare / "bin/python"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(bare), "OMP_NUM_THREADS": "1"}
    for lacking in ("pip", "pydantic", "ctrflow"):
        assert subprocess.call([*python, "-c", f"import {lacking}"], env=environment)
    command = [*python, SCRIPT, "run", "--wheels=wheels", "--device=cpu", "--scale=0.01"]
    command += ["--models", "small", "default", "--", "-k", "dlrm_in_a_graph"]
    done = subprocess.run(command, env=environment, text=True, stdout=subprocess.PIPE, check=False)
    assert done.returncode == 0, done.stdout
    assert re.search(r"^1 passed, \d+ deselected", done.stdout, re.MULTILINE)
    assert re.findall(r"\| (\w+) \| [\d,]+ \| [\d,]+ \|", done.stdout) == ["small", "default"]


@pytest.mark.parametrize(
    ("wheels", "message"), [([], "has no wheels"), (["a-1-cp39-cp39-any.whl"], "another Python")]
)
def test_unsuited_wheels_are_named(wheels, message):
    for name in wheels:
        Path(name).touch()
    command = [sys.executable, SCRIPT, "run", "--wheels=."]
    refused = subprocess.run(command, text=True, capture_output=True, check=False)
    assert refused.returncode == 1
    assert message in refused.stderr
    assert "gather --python-version 3." in refused.stderr
