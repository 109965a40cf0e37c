"""Raw text to shuffled Parquet, timed as whole processes."""

import gzip
import statistics
import sys
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.harness import CRITEO, PEERS, Bench, Finished, print_header, print_row, side_program

ROWS, DAY_ROWS = 5_000_000, 1_000_000


def ours(bench: Bench, logs: Path, *settings: str) -> Finished:
    overrides = [f"--set={setting}" for setting in (f"data.train={logs}", *settings)]
    return bench.ctrflow("etl", "criteo-kaggle", "--out", bench.emptied("ctrflow"), *overrides)


def nvtabular(bench: Bench, logs: Path) -> Finished:
    python = side_program("nvtabular", "python")
    return bench.run(python, PEERS / "nvtabular_etl.py", logs, bench.emptied("nvtabular"))


def polars(bench: Bench, logs: Path) -> Finished:
    return bench.run(sys.executable, PEERS / "polars_etl.py", logs, bench.emptied("polars"))


def against_peers(bench: Bench) -> None:
    logs = bench.logs(bench.scaled(ROWS))
    _warm_up(bench)
    contestants = {"ctrflow": ours, "Polars": polars}
    runs = bench.in_turns({name: partial(run, bench, logs) for name, run in contestants.items()})
    runs["NVTabular"] = [nvtabular(bench, logs)]  # once, since it takes minutes
    seconds = {name: statistics.median(run.seconds for run in own) for name, own in runs.items()}
    print_header("", "Time", "Fastest to slowest", "ctrflow's speed-up", "Peak memory", "Output")
    for name, own in runs.items():
        times = sorted(run.seconds for run in own)
        written = (bench.scratch / name.lower()).rglob("*.parquet")
        size = sum(path.stat().st_size for path in written if "raw" not in path.parts)
        print_row(
            name,
            f"{seconds[name]:.1f} s",
            f"{times[0]:.1f} to {times[-1]:.1f} s",
            f"{seconds[name] / seconds['ctrflow']:.1f}",
            f"{max(run.peak_bytes for run in own) / 1e9:.2f} GB",
            f"{size / 1e6:.0f} MB",
        )


def next_day(bench: Bench) -> None:
    """A window of seven days and its validation day, and then the window of the day after."""
    _warm_up(bench)
    print_header("Files", "First day", "Next day", "Ratio", "Kept on disk")
    for ending in ("tsv.gz", "tsv"):
        config = _daily_config(bench, ending)
        runs = [_two_days(bench, config) for _ in range(bench.repeats)]
        first, second = map(statistics.median, zip(*runs, strict=True))
        kept = (bench.scratch / "daily").glob("*/.ctrflow/cache/*/*/*/*")
        size = f"{sum(path.stat().st_size for path in kept) / 1e6:,.0f} MB"
        print_row(ending, f"{first:.1f} s", f"{second:.1f} s", f"{second / first:.2f}", size)
    for name in ("days", "daily"):
        bench.emptied(name)


def _daily_config(bench: Bench, ending: str) -> Path:
    days, rows = bench.emptied("days"), bench.scaled(DAY_ROWS, 100)
    opener = partial(gzip.open, compresslevel=1) if ending.endswith("gz") else open
    with bench.logs(9 * rows).open("rb") as lines:
        for number in range(1, 10):
            with opener(days / f"2026-03-{number:02}.{ending}", "wb") as day:
                day.write(b"".join(islice(lines, rows)))
    data = CRITEO | {"train": f"{days}/{{date}}.{ending}"}
    return bench.config("next-day", data=data, etl={"min_count": 15, "dense": {"min": 0}})


def _two_days(bench: Bench, config: Path) -> list[float]:
    runs = bench.emptied("daily")
    return [
        bench.ctrflow("etl", config, "--date", date, "--out", runs / date).seconds
        for date in ("2026-03-09", "2026-03-10")
    ]


def growth(bench: Bench) -> None:
    _warm_up(bench)
    print_header("Rows", "Time", "Peak memory")
    for rows in map(bench.scaled, (ROWS, 4 * ROWS)):
        run = ours(bench, bench.logs(rows), "etl.memory_limit=1GB")
        print_row(f"{rows:,}", f"{run.seconds:.1f} s", f"{run.peak_bytes / 1e9:.2f} GB")


def _warm_up(bench: Bench) -> None:
    """An installation's first run also creates MLflow's store, and compiles the kernels."""
    ours(bench, bench.logs(bench.scaled(200_000, 40_000), seed=1))
