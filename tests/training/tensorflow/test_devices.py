"""Which interpreter trains on a GPU or a TPU, and what is said when it finds none."""

import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from ctrflow.config import ModelConfig
from ctrflow.training.tensorflow.environment import find_interpreter
from support import SHOP, shop_logs, write_config


@pytest.mark.parametrize(
    ("model", "built"),
    [
        ({}, "tensorflow-gpu"),
        ({"servers": 1, "device": "cuda"}, "tensorflow-gpu"),
        ({"device": "cpu"}, None),
        ({"tpu": "local"}, "tensorflow-tpu"),
        ({"tpu": "my-tpu"}, "tensorflow-tpu"),
        ({"tpu": "simulated"}, None),
        ({"python": sys.executable}, None),
    ],
)
def test_the_interpreter_that_make_built_is_used(model, built, tmp_path, monkeypatch):
    for kind in ("tensorflow-gpu", "tensorflow-tpu"):
        (tmp_path / kind / "bin").mkdir(parents=True)
        (tmp_path / kind / "bin/python").symlink_to("/bin/true")  # it reports nothing missing
        (tmp_path / kind / ".built").touch()
    monkeypatch.setenv("CTRFLOW_CACHE", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    found = find_interpreter("m", ModelConfig(backend="tensorflow", **model)).python
    assert found == (f"{tmp_path}/{built}/bin/python" if built else sys.executable)


def test_the_doctor_sees_that_tensorflow_has_no_gpu(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    shop_logs(50).to_csv("train.csv", index=False)
    config = write_config(data=SHOP, models={"m": {"backend": "tensorflow", "pool": "gpu"}})
    assert "make tensorflow-gpu" in cli("doctor", config, "--only=m", status=2)


def test_a_tpus_name_is_looked_up_and_a_failure_is_explained():
    asked = []

    class Metadata(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)  # so the look-up ends here

    Path("connect.py").write_text(
        "from ctrflow.errors import UserError\n"
        "from ctrflow.training.tensorflow.tpu import _connect\n"
        "for address in ('local', 'my-tpu'):\n"
        "    try:\n"
        "        _connect('m', address)\n"
        "    except UserError as error:\n"
        "        print(error)\n"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        variables = {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host, "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "connect.py"],
            env=os.environ | variables | {"TF_USE_LEGACY_KERAS": "1"},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    local, named = done.stdout.splitlines()
    assert "make tensorflow-tpu" in local
    assert "No TPU answers at my-tpu: HTTP Error 404" in named
    assert asked == ["/computeMetadata/v1/project/project-id"]
