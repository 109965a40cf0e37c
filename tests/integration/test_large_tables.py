"""Tables that no one process could hold."""

import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from support import read, write_config
from training_support import COMMAND, running, train

GB = 1 << 30
DATA = {"label": "y", "dense": ["x"], "categorical": ["large", "small"]}
MODEL = {"embedding_dim": 128, "top_mlp": [32], "batch_size": 256, "device": "cpu"}
MODEL |= {"optimizer": "rowwise_adagrad", "eval_every_steps": 1000}


def write_model(cli, table_bytes, **model):
    rows = {"synthetic": 30_000, "table_rows": [table_bytes // (4 * 128), 20]}
    config = write_config(data=DATA | {"train": rows}, models={"m": MODEL | model})
    cli("etl", config, "--out", "out")


def test_a_table_of_twice_the_memory_cap_trains_resumes_evaluates_and_exports(cli, monkeypatch):
    cap = 5 * GB // 4
    write_model(cli, 2 * cap, steps=60, checkpoint_every_steps=60, learning_rate=0.05)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # each thread reserves memory
        monkeypatch.setenv(name, "1")

    def capped(*arguments, status=0):
        done = subprocess.run(
            [*COMMAND, *arguments],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    assert "offload: disk" in capped(*train("m"), status=2)
    capped(*train("m", "offload=disk"))
    longer = train("m", "offload=disk", "steps=100")
    assert "resuming at step 60" in capped(*longer)
    capped("evaluate", *longer[1:])
    valid = read("out/evaluate/m/metrics.json")["valid"]
    assert valid["auc"] > 0.7
    del valid["baseline"]  # which training does not fit
    assert valid == read("out/train/m/summary.json")["valid"]
    chunks = read("out/train/m/model/model.json")["chunks"]
    assert sum(np.diff(c["rows"]).item() for c in chunks if c["table"] == "large") * 512 == 2 * cap

    capped("select", "out/config.yaml", "--out=out")
    # ONNX Runtime maps the table as writable, which that cap counts though no page is copied.
    assert own_memory_of("export", "out/config.yaml", "--out=out") < cap
    tables = Path("out/export/model_repository/test_model/1/model.onnx/tables_128.bin")
    assert tables.stat().st_size > 4_300_000 * 512
    assert own_memory_of("predict", "out", "out/etl/raw/valid", "-o", "scores.parquet") < cap
    evaluated = pd.read_parquet("out/evaluate/m/valid_scores.parquet")["score"]
    np.testing.assert_allclose(pd.read_parquet("scores.parquet")["score"], evaluated, atol=1e-5)


def test_no_rank_holds_a_whole_table_at_the_start_or_when_saving(cli):
    sharding = {"row_slice_above": "1MB"}
    write_model(cli, 3 * GB, workers=2, sharding=sharding, steps=10**6, checkpoint_at_start=True)
    with running(*train("m"), until="checkpoint at step 0") as process:
        command = psutil.Process(process.pid)
        peaks = [peak_memory(each.pid) for each in (command, *command.children())]
    assert peaks[0] < GB
    assert [1.5 * GB < peak < 2.5 * GB for peak in peaks[1:]] == [True, True]


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def own_memory_of(*arguments):
    """The command's peak, without the pages of mapped files, which the system can drop."""
    peak = 0
    with psutil.Popen([*COMMAND, *arguments]) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
    assert process.returncode == 0
    return peak
