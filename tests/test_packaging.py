"""What the extras, the pins and the compose file ask for."""

import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {
    extra: list(map(Requirement, own)) for extra, own in PROJECT["optional-dependencies"].items()
}


def test_each_requirement_has_a_pin_in_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if "==" in line)
    pins = {canonicalize_name(name): version for name, version in pairs}
    extras = (requirement for own in EXTRAS.values() for requirement in own)
    for requirement in (*map(Requirement, PROJECT["dependencies"]), *extras):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_no_airflow_is_allowed_whose_sdk_lacks_the_timetables():
    (airflow,) = EXTRAS["airflow"]
    assert list(airflow.specifier.filter(["3.1.8", "3.2.0"])) == ["3.2.0"]


def test_the_s3_extra_serves_mlflows_artifacts_too():
    assert {requirement.name for requirement in EXTRAS["s3"]} == {"s3fs", "boto3"}


@pytest.mark.parametrize(
    ("device", "package"), [("gpu", "tensorflow[and-cuda]"), ("tpu", "tensorflow-tpu==2.20")]
)
def test_tensorflow_for_a_device_is_installed_apart_from_torch(device, package, tmp_path):
    # In an interpreter's place: notes its arguments, and copies itself as a new environment's.
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\necho "$0 $*" >>{tmp_path}/calls\n'
        '[ "$2" != venv ] || { mkdir -p "$4/bin" && cp "$0" "$4/bin/python"; }\n'
    )
    python.chmod(0o755)
    settings = [f"PYTHON={python}", f"CTRFLOW_CACHE={tmp_path}"]
    subprocess.run(["make", "-C", ROOT, f"tensorflow-{device}", *settings], check=True)
    (call,) = (line for line in (tmp_path / "calls").read_text().splitlines() if package in line)
    assert call.startswith(f"{tmp_path}/tensorflow-{device}/bin/python -m pip install")
    assert (tmp_path / f"tensorflow-{device}/.built").is_file()


def test_one_service_builds_the_image_and_fills_the_volume_before_the_others_come():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]

    def earlier(name):
        direct = services[name].get("depends_on", {})
        return {*direct, *(other for own in direct for other in earlier(own))}

    (first,) = (name for name, own in services.items() if "build" in own)
    assert services[first]["volumes"] == ["data:/data"]
    for name in services.keys() - {first, "postgres"}:
        assert first in earlier(name)
        assert services[name]["volumes"][0]["volume"] == {"nocopy": True}
    ours = [own for own in services.values() if own["image"] == services[first]["image"]]
    assert {own["pull_policy"] for own in ours} == {"never"}
