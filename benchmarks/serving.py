"""The time of a request: in the transform alone, and through Triton. Also the metrics' time."""

import socket
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import etl
from benchmarks.harness import CRITEO, PEERS, Bench, print_header, print_row, side_program

_HERE = Path(__file__).parent
_FITTED_ROWS = 1_000_000


def request_transform(bench: Bench) -> None:
    fitted_on, sizes = bench.logs(bench.scaled(_FITTED_ROWS)), ("64", "1024")
    etl.ours(bench, fitted_on)
    etl.nvtabular(bench, fitted_on)
    ours = sys.executable, _HERE / "request_transform.py", bench.scratch / "ctrflow/etl/transform"
    theirs = (side_program("nvtabular", "python"), PEERS / "nvtabular_request.py")
    commands = {"ours": ours, "theirs": (*theirs, bench.scratch / "nvtabular/workflow")}
    requests = bench.logs(40_000, seed=1)
    runs = bench.in_turns(
        {name: partial(bench.run, *own, requests, *sizes) for name, own in commands.items()}
    )
    print_header("Rows", "ctrflow", "NVTabular's workflow", "Ratio", "Its C++ operators", "Ratio")
    for size in sizes:
        own = statistics.median(run.result[size] for run in runs["ours"])
        cells = [f"{own * 1e3:.1f} ms"]
        for way in ("workflow", "cpp"):
            seconds = statistics.median(run.result[size][way] for run in runs["theirs"])
            cells += [f"{seconds * 1e3:.1f} ms", f"{seconds / own:.1f}"]
        print_row(f"{int(size):,}", *cells)


def triton(bench: Bench) -> None:
    data, out = CRITEO | {"train": bench.logs(bench.scaled(_FITTED_ROWS))}, bench.emptied("served")
    sections = {"models": {"default": {"steps": 10}}, "export": {"backend": "python"}}
    config = bench.config("served", data=data, promotion={"to": "none"}, **sections)
    bench.ctrflow("run", config, "--out", out)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        side_program("triton", "tritonserver"),
        "--allow-http=false",
        "--allow-metrics=false",
    ]
    command += [f"--model-repository={out}/export/model_repository", "--exit-timeout-secs=1"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    client = side_program("triton", "python"), _HERE / "triton_latency.py", f"127.0.0.1:{port}"
    requests = bench.logs(40_000, seed=1)
    print_header("Rows", "Median", "99th percentile")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for rows, count in ((1, 2000), (64, 1000), (1024, 300)):
                times = bench.run(*client, "served", requests, rows, bench.scaled(count, 3)).result
                print_row(f"{rows:,}", *(f"{seconds * 1e3:.1f} ms" for seconds in times))
        finally:
            server.terminate()


def metrics(bench: Bench) -> None:
    rows = bench.scaled(100_000_000)
    print_header("Measured", "Time", "Peak memory", "AUC's distance from a count")
    for name, options in (
        ("All overall metrics", []),
        (f"Also AUC within {rows // 5:,} groups", [f"--groups={rows // 5}"]),
    ):
        own = bench.run(sys.executable, _HERE / "metrics.py", f"--rows={rows}", *options).result
        distance = abs(own["auc"] - own["counted_auc"])
        print_row(name, f"{own['seconds']:.0f} s", f"{own['peak_mb']} MB", f"{distance:.0e}")
