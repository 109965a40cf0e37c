"""Real servers and workers, in a network of their own: TensorFlow's listen on every interface."""

import json
import signal
import subprocess
from pathlib import Path

import psutil

from recipe_support import NARROW, assert_learns
from support import has_ended, read, wait_until
from training_support import (
    COMMAND,
    ISOLATED,
    TENSORFLOW,
    assert_a_killed_child_ends_the_resumed_job,
    assert_same_model,
    prepare,
    running,
    train,
)


def inside(process):
    return ["nsenter", "--target", str(process.pid), "--user", "--net", "--preserve-credentials"]


def test_the_recipe_learns_on_two_servers_and_finishes_after_a_worker_is_killed(cli):
    def run(stage, *arguments):
        if stage != "train":
            return cli(stage, *arguments)
        with running(stage, *arguments, until="step 100: loss", inside=ISOLATED) as process:
            tasks = psutil.Process(process.pid).children()
            listening = subprocess.check_output([*inside(process), "ss", "-Hltn"], text=True)
            assert ["%lo:" in line for line in listening.splitlines()] == [True] * 5
            tasks[-1].kill()
            assert process.wait(300) == 0, Path("log.txt").read_text()
            assert all(map(has_ended, tasks))
        return None

    changes = NARROW | {"batch_size": 32, "steps": 1200, "report_every_steps": 100}
    assert_learns(run, "criteo-shared-table", changes | {"report_every_seconds": 1}, "servers")
    log = Path("log.txt").read_text()
    assert "Worker 1 of model servers ended by SIGKILL" in log
    assert "report 2: " in log
    assert "checkpoint at step 900 took" in log
    slices = read("out/train/servers/placement.json")["tables"]["all"]["slices"]
    assert [piece["rank"] for piece in slices] == [0, 1]
    assert read("out/train/servers/summary.json")["steps"] == 1200


def test_sigterm_saves_and_a_lost_server_ends_the_job():
    model = {"servers": 2, "steps": 10**6, "eval_every_steps": 10**6, "report_every_steps": 20}
    prepare(m=TENSORFLOW | model)
    with running(*train("m"), until="step 20: loss", inside=ISOLATED) as process:
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    fewer = train("m", "servers=1", "checkpoint_every_seconds=0.5")
    with running(*fewer, until="checkpoint at step", inside=ISOLATED) as process:
        assert_a_killed_child_ends_the_resumed_job(process, "Server 0")


def test_a_cluster_from_tf_config_with_one_worker_gives_torchs_model(cli, start):
    """One worker takes the steps in order, so nothing is stale."""
    model = {"embedding_dims": {"day": 3}}
    prepare(torch=model, m=model | TENSORFLOW | {"distribution": "parameter_server"})
    cli(*train("torch"))
    ports = {"ps": [7001, 7002], "worker": [7003], "chief": [7000]}
    cluster = {role: [f"127.0.0.1:{port}" for port in ports[role]] for role in ports}
    network = start(*ISOLATED, "sleep", "600")
    wait_until(lambda: psutil.Process(network.pid).name() == "sleep")
    *others, chief = (
        start(
            *inside(network),
            *COMMAND,
            *train("m"),
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": role, "index": at}}),
        )
        for role in ports
        for at in range(len(ports[role]))
    )
    assert chief.wait(240) == 0, Path("server-4.log").read_text()
    assert_same_model("m", "torch", 1e-5)
    servers = [child for task in others for child in psutil.Process(task.pid).children()]
    for task in others:
        task.terminate()
    wait_until(lambda: all(map(has_ended, servers)), 10)
