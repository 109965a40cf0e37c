"""Serving: the request transform, ranking, Triton, narrow tables and files. Also the metrics."""

import json
import socket
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import etl
from benchmarks.harness import (
    CRITEO,
    PEERS,
    Bench,
    print_header,
    print_row,
    python_of_release_1,
    side_program,
)
from benchmarks.request_transform import CONTEXT

_HERE = Path(__file__).parent
_FITTED_ROWS, _ITEMS = 1_000_000, 200
_OLD, _NEW = "release_1", "today"
_MEASURES = "Median", "99th percentile", "Requests a second"


class Server(NamedTuple):
    address: str
    pid: int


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


def against_release_1(bench: Bench) -> None:
    requests = bench.logs(40_000, seed=1)

    def in_process(code: str) -> Any:
        script = _HERE / "ranking_latency.py", _trained(bench, code), requests
        return bench.run(*_python(bench, code), *script, _ITEMS, bench.scaled(300, 3)).result

    def served(count: int, rows: int, clients: int, way: str, code: str) -> Any:
        model = code + ("_rank" if way == "rank" and code == _NEW else "")
        return ask(bench, servers[code], model, rows, count, clients)

    works = {
        f"{_ITEMS} candidates, in process": in_process,
        f"{_ITEMS} candidates, Triton": partial(served, 500, _ITEMS, 1, "rank"),
        "1 row, Triton": partial(served, 1000, 1, 1, "rows"),
        "64 rows, Triton": partial(served, 500, 64, 1, "rows"),
        "1,024 rows, Triton": partial(served, 200, 1024, 1, "rows"),
        "16 clients with 1 row each, Triton": partial(served, 5000, 1, 16, "rows"),
    }
    codes = _NEW, _OLD
    with ExitStack() as stack:
        servers = {code: stack.enter_context(triton(_trained(bench, code))) for code in codes}
        print_header("Work", *(t for own in _MEASURES for t in (own, "Release 1", "Speed-up")))
        for title, work in works.items():
            runs = bench.in_turns({code: partial(work, code) for code in codes})
            ours, theirs = (list(map(statistics.median, zip(*runs[c], strict=True))) for c in codes)
            cells = []
            for new, old in zip(ours[:2], theirs, strict=False):
                cells += [f"{new * 1e3:.1f} ms", f"{old * 1e3:.1f} ms", f"{old / new:.1f}"]
            rates = f"{ours[2]:,.0f}", f"{theirs[2]:,.0f}", f"{ours[2] / theirs[2]:.1f}"
            print_row(title, *cells, *rates)


def endurance(bench: Bench) -> None:
    print_header("Requests", "After the first 5,000", "After 100,000 more")
    for title, model, rows in (("1 row", _NEW, 1), ("20 candidates", f"{_NEW}_rank", 20)):
        with triton(_trained(bench, _NEW)) as server:
            processes, sizes = psutil.Process(server.pid), []
            for count in (5000, 100_000):
                ask(bench, server, model, rows, count, clients=16)
                running = [processes, *processes.children(recursive=True)]
                sizes.append(sum(own.memory_full_info().pss for own in running))
            print_row(title, *(f"{size / 1e6:.0f} MB" for size in sizes))


def files(bench: Bench) -> None:
    print_header("Rows", "Time", "Peak memory", "Release 1", "Its peak memory", "Speed-up")
    for rows in map(bench.scaled, (_FITTED_ROWS, 5_000_000)):
        logs, output = bench.logs(rows), bench.scratch / "scores.parquet"

        def predict(code: str, logs: Path = logs, output: Path = output) -> tuple[float, int]:
            command = "-m", "ctrflow", "predict", _trained(bench, code), logs, "-o", output
            done = bench.run(*_python(bench, code), *command)
            return done.seconds, done.peak_bytes

        runs = bench.in_turns({code: partial(predict, code) for code in (_NEW, _OLD)})
        ours, theirs = (statistics.median_low(own) for own in runs.values())
        cells = (f"{own[0]:.1f} s | {own[1] / 1e9:.2f} GB" for own in (ours, theirs))
        print_row(f"{rows:,}", *cells, f"{theirs[0] / ours[0]:.1f}")


def tables(bench: Bench) -> None:
    out = _trained(bench, _NEW)
    print_header("Tables", "The model's size", "Of float32's", "AUC", "Calibration")
    for kind in ("fp16", "int8"):
        bench.ctrflow("export", out / "config.yaml", "--out", out, f"--set=export.tables={kind}")
        own = json.loads((out / "export/metrics.json").read_text())["tables"]
        size = sum(path.stat().st_size for path in out.glob("export/*/*_model/1/**/*.*"))
        changes = f"{-own['auc_drop']:+.6f}", f"{own['calibration_shift']:+.4%}"
        print_row(kind, f"{size / 1e6:.1f} MB", f"{own['size_share']:.2f}", *changes)
    bench.ctrflow("export", out / "config.yaml", "--out", out, "--set=export.tables=fp32")


def _python(bench: Bench, code: str) -> tuple[str, ...]:
    return (sys.executable,) if code == _NEW else python_of_release_1(bench)


@cache
def _trained(bench: Bench, code: str) -> Path:
    """The run folder of that code's default model."""
    data, out = CRITEO | {"train": bench.logs(bench.scaled(_FITTED_ROWS))}, bench.emptied(code)
    export = {"backend": "python"} | ({"rank": {"context": CONTEXT}} if code == _NEW else {})
    config = bench.config(code, data=data, promotion={"to": "none"}, export=export)
    bench.run(*_python(bench, code), "-m", "ctrflow", "run", config, "--out", out)
    return out


def ask(bench: Bench, server: Server, model: str, rows: int, count: int, clients: int) -> Any:
    client = side_program("triton", "python"), _HERE / "triton_latency.py", server.address
    requests = bench.logs(40_000, seed=1)
    return bench.run(*client, model, requests, rows, bench.scaled(count, 3), clients).result


@contextmanager
def triton(out: Path) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(side_program("triton", "tritonserver")), "--allow-http=false"]
    command += [f"--model-repository={out}/export/model_repository", "--exit-timeout-secs=1"]
    command += ["--allow-metrics=false", "--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield Server(f"127.0.0.1:{port}", server.pid)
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
