import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

SECRETS = {"POSTGRES_PASSWORD": "a", "AIRFLOW_PASSWORD": "b", "AIRFLOW_SECRET_KEY": "c"}


def test_the_dockerfile_is_clean_and_no_image_runs_as_root():
    dockerfile = ROOT / "docker/Dockerfile"
    subprocess.run([Path(sys.executable).with_name("hadolint"), dockerfile], check=True)
    for target in ("cpu", "gpu", "horovod"):
        stage = re.search(rf"^FROM \S+ AS {target}\n((?!FROM).*\n)*", dockerfile.read_text(), re.M)
        assert "\nUSER 1000\n" in stage[0]


def test_the_compose_file_is_valid_and_has_no_default_password(side_environment):
    def resolve(variables):
        command = [side_environment("kubernetes") / "docker-compose", "--file=docker/compose.yaml"]
        variables = variables | {"PROJECT": "/project", "TRITON_IMAGE": "t", "PATH": os.defpath}
        return subprocess.run(
            [*command, "config", "--format=json"],
            env=variables,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )

    for name in SECRETS:
        assert f"variable {name} is missing" in resolve(SECRETS | {name: ""}).stderr
    services = json.loads(resolve(SECRETS).stdout)["services"]
    assert services.keys() >= {"postgres", "airflow", "scheduler", "triggerer", "mlflow", "triton"}
    assert {port["host_ip"] for own in services.values() for port in own.get("ports", [])} == {
        "127.0.0.1"
    }
    assert all(
        own["image"] == "ctrflow:cpu" or own["user"] in ("postgres", "1000")
        for own in services.values()
    )
