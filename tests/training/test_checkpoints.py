"""resumed = unbroken, and no work is lost or misused."""

import json
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from support import read, write_config
from training_support import MODEL, assert_same_model, checkpoints, prepare, running, train

# All that a resumed run could get wrong: several epochs, the schedule, dropout and running means.
LONG = {"steps": 1200, "eval_every_steps": 70, "learning_rate": None, "warmup_steps": 20}
LONG |= {"dropout": 0.2, "batch_norm": True, "optimizer": "adam", "batch_size": 16}
SAVING = {"checkpoint_every_steps": 10, "eval_every_steps": 15}


def child_run(client, name):
    parent = client.get_run(read("out/plan.json")["mlflow_run_id"]).info
    wanted = f"tags.mlflow.parentRunId = '{parent.run_id}' and tags.`ctrflow.model` = '{name}'"
    (run,) = client.search_runs([parent.experiment_id], wanted)
    return run


def curves(name):
    points = read(f"out/train/{name}/history.json")["points"]
    return [{k: v for k, v in point.items() if k != "rows_per_second"} for point in points]


@pytest.mark.parametrize("offload", ["none", "disk"])
def test_a_run_that_is_killed_twice_ends_with_the_same_model(cli, offload):
    model = LONG | {"offload": offload}
    prepare(unbroken=model, killed=model | {"checkpoint_every_steps": 50})
    cli(*train("unbroken"))
    for step in (100, 500):
        with running(*train("killed"), until=f"checkpoint at step {step} ") as process:
            process.kill()
        assert not Path("out/train/killed/model").exists()
    cli(*train("killed"))
    assert read("out/train/killed/summary.json")["resumed_from_step"] >= 500
    assert_same_model("killed", "unbroken")
    assert curves("killed") == curves("unbroken")


def test_sigterm_saves_the_very_step(cli, mlflow_client):
    prepare(unbroken=LONG, stopped=LONG | {"report_every_seconds": 0.05, "report_every_steps": 100})
    cli(*train("unbroken"))
    with running(*train("stopped"), until="step 100: loss") as process:
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    (saved,) = checkpoints("stopped")
    step, run = int(saved.name.split("-")[1]), child_run(mlflow_client, "stopped")
    assert f"checkpoint at step {step:,} took" in Path("log.txt").read_text()
    assert run.info.status == "KILLED"
    assert run.data.metrics["checkpoint/seconds"] > 0
    assert mlflow_client.get_metric_history(run.info.run_id, "rate/steps_per_second")
    assert f"resuming at step {step:,}" in cli(*train("stopped"))
    assert mlflow_client.get_run(run.info.run_id).info.status == "FINISHED"
    assert_same_model("stopped", "unbroken")


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"checkpoint_count": 3, "checkpoint_at_start": True}, [0, 14, 27, 40]),
        ({"checkpoint_every_seconds": 1e-9, "keep_checkpoints": 3}, [38, 39, 40]),
        ({}, []),
    ],
)
def test_when_checkpoints_are_written_and_how_many_stay(cli, settings, steps):
    prepare(m={"keep_checkpoints": 9} | settings)
    cli(*train("m"))
    assert [read(f"{c}/checkpoint.json")["position"]["step"] for c in checkpoints("m")] == steps
    assert Path("out/train/m/checkpoints").exists() == bool(steps)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


def replacing(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("tables/0/0-0.safetensors", flip_a_bit),
        ("state/1/0-0.safetensors", Path.unlink),
        ("dense.safetensors", lambda path: path.write_bytes(b"")),
        ("optimizer.safetensors", flip_a_bit),
        ("model.json", replacing('"chunks"', "")),
        ("checkpoint.json", replacing('"rows": 1', '"rows": 2')),
        ("checkpoint.json", Path.unlink),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cli, file, damage):
    prepare(unbroken=SAVING, m=SAVING)
    cli(*train("unbroken"))
    cli(*train("m", "steps=30"))
    newest = checkpoints("m")[-1]
    damage(newest / file)
    output = cli(*train("m"))
    assert f"warning: {newest} is not used" in output
    assert "resuming at step 20" in output
    assert_same_model("m", "unbroken")


def test_damaged_best_weights_cost_only_themselves(cli):
    prepare(m=SAVING)
    cli(*train("m", "steps=30"))
    for folder in Path("out/train/m/checkpoints").glob("best-*"):
        shutil.rmtree(folder)
    output = cli(*train("m"))
    assert "resuming at step 30" in output
    assert "the best weights so far" in output
    assert read("out/train/m/summary.json")["best_step"] == 40


def test_a_checkpoint_from_a_later_release_is_refused_and_kept(cli):
    prepare(m=SAVING)
    cli(*train("m", "steps=30"))
    manifest = checkpoints("m")[-1] / "checkpoint.json"
    manifest.write_text(json.dumps(read(manifest) | {"version": 2}))
    assert "Upgrade ctrflow" in cli(*train("m"), status=2)
    assert read(manifest)["version"] == 2


def test_old_weights_never_meet_new_ids_and_users_files_stay(cli):
    data = {"train": "train.csv", "valid": "train.csv", "label": "y", "categorical": "c"}
    model = MODEL | SAVING | {"bottom_mlp": None}
    config = write_config(data=data, etl={"min_count": 1}, models={"m": model})
    pd.DataFrame({"y": [1, 1, 0], "c": [*"aab"]}).to_csv("train.csv", index=False)
    cli("etl", config, "--out", "out")
    cli(*train("m", "steps=20"))
    old = checkpoints("m")
    (note := old[0] / "notes.txt").write_text("mine")
    pd.DataFrame({"y": [0, 0, 1], "c": [*"bba"]}).to_csv("train.csv", index=False)
    cli("etl", config, "--out", "out")
    assert "other settings or data" in cli(*train("m"))
    assert read("out/train/m/summary.json")["resumed_from_step"] == 0
    assert not set(old) & set(checkpoints("m"))
    assert note.read_text() == "mine"


def test_a_second_trainer_and_an_etl_that_would_replace_its_rows_are_refused(cli):
    prepare(m={"steps": 10**6, "eval_every_steps": 10**6, "report_every_steps": 10})
    encoded, again = read("out/etl/manifest.json"), ["etl", "config.yaml", "--out", "out"]
    with running(*train("m"), until="step 10: loss"):
        assert "Another process is running train/m" in cli(*train("m"), status=2)
        assert "etl: up to date" in cli(*again)
        assert "Another process is running train/m" in cli(*again, "--set=seed=1", status=2)
    assert read("out/etl/manifest.json") == encoded
    assert "etl: up to date" not in cli(*again, "--set=seed=1")
