"""From gzipped days to a served model under a memory cap, at two sizes. The larger is killed twice.

The generated days stay under `--data`, since writing them is slow.
"""

import gzip
import json
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path

from benchmarks import serving
from benchmarks.harness import CRITEO, Bench, Finished, print_header, print_row
from ctrflow.onboarding import synthetic_logs

ROWS, DAYS, CAP = 100_000_000, 10, 8 * 10**9
_DATE = date(2026, 3, 11)
_STAGES = ("etl", "train", "evaluate", "select", "export", "promote")
Until = Callable[[float, str], bool]


def hundred_million(bench: Bench) -> None:
    rows = bench.scaled(ROWS, 1000 * DAYS)
    for own in (rows // 10, rows):
        days(bench.data, own)
    small = _run(bench, rows // 10, {})
    kills: dict[str, Until] = {
        "etl": lambda seconds, _: seconds > 3 * small["etl"][0].seconds,
        "train": lambda _, log: "report" in log.partition("checkpoint at step")[2],
    }
    _run(bench, rows, kills)


def days(data: Path, rows: int) -> Path:
    folder = data / f"synthetic-days-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{_DATE - timedelta(ago + 1)}.tsv.gz" for ago in range(DAYS)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write, paths, [rows // DAYS] * DAYS, range(DAYS)))
    return folder


def _write(path: Path, rows: int, seed: int) -> None:
    if not path.exists():
        with gzip.open(partial := path.with_suffix(".partial"), "wb", compresslevel=1) as stream:
            for _ in synthetic_logs.write_logs(stream, rows, seed, "days"):
                pass
        partial.rename(path)


def _run(bench: Bench, rows: int, kills: dict[str, Until]) -> dict[str, list[Finished]]:
    name, out = f"rows_{rows}", bench.emptied("scale") / "run"
    config = bench.config(
        name,
        data=CRITEO | {"train": days(bench.data, rows) / "{date}.tsv.gz"},
        daily={"train_days": DAYS - 1},
        models={"default": {"checkpoint_every_seconds": max(300 * bench.scale, 1)}},
        export={"backend": "python"},
    )
    capped, attempts = ("prlimit", f"--data={CAP}", sys.executable, "-m", "ctrflow"), {}
    free = shutil.disk_usage(bench.scratch).free
    print(f"\n{rows:,} rows\n")
    print_header("Stage", "Time", "Of that, before a kill", "Peak memory", "Peak disk")
    for stage in _STAGES:
        command = *capped, stage, config, "--out", out, "--date", _DATE
        attempts[stage] = own = [bench.run(*command, until=kills.get(stage))]
        if own[0].was_killed:
            own.append(bench.run(*command))
        print_row(
            stage,
            f"{sum(attempt.seconds for attempt in own):.0f} s",
            f"{own[0].seconds:.0f} s" if own[0].was_killed else "",
            f"{max(attempt.peak_bytes for attempt in own) / 1e9:.2f} GB",
            f"{(free - min(attempt.least_free_bytes for attempt in own)) / 1e9:.1f} GB",
        )
    summary = json.loads((out / "train/default/summary.json").read_text())
    table_rows = sum(json.loads((out / "etl/model_size.json").read_text()).values())
    with serving.triton(out) as server:
        latency, *_ = serving.ask(bench, server, name, rows=64, count=200, clients=1)
    print(
        f"\n{table_rows:,} table rows. {summary['steps']:,} steps at "
        f"{summary['rows_per_second']:,.0f} rows a second, resumed from step "
        f"{summary['resumed_from_step']:,}. Validation AUC {summary['valid']['auc']:.4f}. Triton "
        f"answers 64 rows in {latency * 1e3:.1f} ms.",
        flush=True,
    )
    shutil.rmtree(out.parent)
    return attempts
