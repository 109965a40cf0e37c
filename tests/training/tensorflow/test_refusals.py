"""Mistakes exit 2, and all but two before any work."""

import socket
import sys
import venv
from pathlib import Path

import pytest

from support import SHOP, shop_logs, write_config
from training_support import TENSORFLOW, prepare, train


@pytest.fixture
def refusal(cli, monkeypatch):
    for name in ("TPU_NAME", "TF_CONFIG"):
        monkeypatch.delenv(name, raising=False)

    def run(**model):
        shop_logs(50).to_csv("train.csv", index=False)
        message = cli("run", write_config(data=SHOP, models={"m": TENSORFLOW | model}), status=2)
        assert not Path("runs").exists()
        return message

    return run


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"architecture": "dcnv2"}, "dcnv2 is not in the TensorFlow backend"),
        ({"offload": "host"}, "models.m.offload is not a setting of distribution: single"),
        ({"backend": "torch", "xla": True}, "or set backend: tensorflow"),
        ({"distribution": "single", "workers": 2}, "models.m.workers is not a setting"),
        ({"servers": 2, "sharding": {"strategy": "basic"}}, "distribution: parameter_server"),
        ({"workers": 2, "sharding": {"row_slice_above": "1GB"}}, "Use column_slice_above"),
        ({"workers": 2, "sharding": {"tables": {"user": "replicated"}}}, "not for Horovod"),
        ({"distribution": "tpu"}, "Set models.m.tpu or TPU_NAME"),
        ({"tpu": "10.0.0.2:8470"}, "grpc://HOST:PORT"),
        ({"python": "nowhere/python"}, "Set models.m.python"),
        ({"servers": 1, "xla": True}, "not a setting of distribution: parameter_server"),
        ({"saved_model": "no"}, "neither true, false nor a folder"),
        ({"saved_model": 3}, "neither true, false nor a folder"),
    ],
)
def test_a_setting_that_cannot_work(refusal, model, message):
    assert message in refusal(**model)


@pytest.mark.parametrize(
    ("name", "value", "model", "message"),
    [
        ("TPU_NAME", "my tpu", {"distribution": "tpu"}, 'TPU_NAME is "my tpu"'),
        ("TF_CONFIG", "{", {"servers": 2}, "TF_CONFIG: Invalid JSON"),
        (
            "TF_CONFIG",
            '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker"}}',
            {"servers": 2},
            "needs one chief",
        ),
        ("CTRFLOW_CACHE", "empty", {"workers": 2}, "make horovod"),
    ],
)
def test_an_environment_that_cannot_work(refusal, monkeypatch, name, value, model, message):
    monkeypatch.setenv(name, value)
    assert message in refusal(**model)


def test_a_missing_package_comes_with_its_command(refusal, monkeypatch):
    venv.create("bare")
    python = Path("bare/bin/python").absolute()
    assert f"{python} -m pip install tensorflow pyarrow" in refusal(python=str(python))
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert refusal().endswith("-m pip install tensorflow\n")


def test_a_tpus_name_needs_the_packages_that_look_it_up(refusal, monkeypatch):
    monkeypatch.setenv("CTRFLOW_CACHE", "empty")
    monkeypatch.setitem(sys.modules, "googleapiclient", None)
    message = refusal(tpu="my-tpu", device="auto")
    assert 'to look up the TPU "my-tpu"' in message
    assert "-m pip install google-api-python-client" in message


def test_a_tpu_that_does_not_answer(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"grpc://127.0.0.1:{closed.getsockname()[1]}"
        prepare(m=TENSORFLOW | {"tpu": address, "device": "auto"})
        assert f"No TPU answers at {address}" in cli(*train("m"), status=2)


def test_a_model_that_does_not_fit_is_told_of_this_backends_remedies(cli):
    data = {"train": {"synthetic": 500, "table_rows": 10**6}, "label": "y", "categorical": "a"}
    config = write_config(data=data, models={"m": TENSORFLOW | {"memory_limit": "50MB"}})
    cli("etl", config, "--out", "out")
    message = cli(*train("m"), status=2)
    assert "parameter_server, and 4 servers" in message
    assert "offload" not in message
