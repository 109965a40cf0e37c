"""The ETL's time against Arrow's parsing alone, and how its time and memory grow with the rows.

Run it on an otherwise idle Linux machine, with 15 GB of free disk.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each prints its own peak, since a child's ru_maxrss starts from its parent's.
_PEAK = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
_ETL = f"import sys; from ctrflow.cli import main; assert not main(sys.argv[1:]); {_PEAK}"
_PARSE = f"""
import sys, pyarrow as pa
from concurrent.futures import ThreadPoolExecutor
from pyarrow import csv

types = {{str(at): pa.float32() if at < 14 else pa.string() for at in range(40)}}
reading = csv.ReadOptions(column_names=list(types), use_threads=False)
options = reading, csv.ParseOptions(delimiter="\\t"), csv.ConvertOptions(column_types=types)
with ThreadPoolExecutor(pa.cpu_count()) as threads:
    list(threads.map(lambda path: sum(map(len, csv.open_csv(path, *options))), sys.argv[1:]))
{_PEAK}
"""
_ROWS_PER_FILE = 1_000_000


def measure(code: str, *arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a whole process."""
    started = time.perf_counter()
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[2, 20])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory-limit", default="2GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CTRFLOW_HOME"], out = scratch, Path(scratch, "out")
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        files = [f"{scratch}/{seed:03}.tsv" for seed in range(max(options.millions))]
        for seed, file in enumerate(files):
            measure(_ETL, "synth", "-o", file, "--rows", _ROWS_PER_FILE, "--seed", seed)
        run = ["criteo-kaggle", "--out", out, f"--set=etl.memory_limit={options.memory_limit}"]
        measure(_ETL, "plan", *run, f"--set=data.train={files[0]}")  # creates MLflow's store
        print("| Rows | Parsing alone | ETL stage | Ratio | Whole process | Peak memory |")
        print("|---|---|---|---|---|---|")
        for millions in options.millions:
            results = []
            for _ in range(options.repeats):
                shutil.rmtree(out)
                parsing, _ = measure(_PARSE, *files[:millions])
                whole, peak = measure(_ETL, "etl", *run, f"--set=data.train={files[:millions]}")
                stage = json.loads((out / "etl/manifest.json").read_text())["seconds"]
                results.append((parsing, stage, whole, peak))
            parsing, stage, whole, _ = map(statistics.median, zip(*results, strict=True))
            peak = max(result[-1] for result in results)
            print(
                f"| {millions} million | {parsing:.1f} s | {stage:.1f} s | {stage / parsing:.1f} "
                f"| {whole:.1f} s | {peak:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
