import os
import pty
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from support import SHOP, shop_logs, write_config


def test_synth_writes_seeded_criteo_shaped_logs(cli):
    output = cli("synth", "-o", "a.tsv", "--rows", 70_000)
    assert 0.81 < float(re.search(r"Best reachable AUC: (\S+)", output)[1]) < 0.85
    cli("synth", "-o", "b.tsv.gz", "--rows", 70_000)
    cli("synth", "-o", "c.tsv", "--rows", 70_000, "--seed", 1)
    a, b, c = (
        pd.read_csv(name, sep="\t", header=None, dtype=str)
        for name in ("a.tsv", "b.tsv.gz", "c.tsv")
    )
    assert a.shape == (70_000, 40)
    assert a.equals(b)
    assert not a.equals(c)
    assert a[16].dropna().str.fullmatch("[0-9a-f]{8}").all()
    counts = a[16].value_counts()
    assert counts.iloc[0] > 1000 * counts.median()
    assert a.isna().any().sum() > 10
    rates = [logs[0].astype(int).groupby(logs[19]).mean() for logs in (a, c)]
    assert rates[0].corr(rates[1]) > 0.9, "the signal must not depend on the seed"


def test_a_terminal_gets_bars_and_a_log_plain_lines():
    command = [sys.executable, "-m", "ctrflow", "synth", "--rows", "1000"]
    assert b"\x1b" not in subprocess.run(command, capture_output=True, check=True).stderr
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert "━".encode() in shown


def test_settings_without_effect_are_warned_of(cli):
    shop_logs(20).to_csv("train.csv", index=False)
    config = write_config(
        data=SHOP | {"dense": []}, models={"m": {"bottom_mlp": [4], "pool": "gpu"}}
    )
    output = cli("plan", config)
    assert "models.m.bottom_mlp has no effect" in output
    assert "models.m.pool has no effect outside Airflow" in output
    assert "the config's models are m" in cli("train", config, "--model", "n", status=2)


def test_a_tracking_server_that_is_down_is_named_without_its_password(cli, monkeypatch):
    shop_logs(20).to_csv("train.csv", index=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@{address}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        output = cli("run", write_config(data=SHOP), "--out", "out", status=1)
    assert f"MLflow at http://{address} failed" in output
    assert "hunter2" not in output
    assert not Path("out").exists()
