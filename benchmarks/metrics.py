"""Time and peak memory of the metrics on many predictions, and their AUC against a count."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrflow.evaluation.breakdown import GroupedAuc
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.schema.tasks.binary import Binary

BLOCK_ROWS = 1 << 16
LEVELS = 1 << 22  # distinct scores: few enough to count, and many enough to need the disk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--groups", type=int, help="also measure AUC within this many groups")
    arguments, started = parser.parse_args(), time.perf_counter()
    random, counts = np.random.default_rng(0), np.zeros((2, LEVELS), np.int64)
    measurement, grouped = Measurement(Binary("click")), GroupedAuc()
    for start in range(0, arguments.rows, BLOCK_ROWS):
        levels = random.integers(LEVELS, size=min(BLOCK_ROWS, arguments.rows - start))
        scores = ((levels + 0.5) / LEVELS).astype(np.float32)
        labels = (random.random(len(scores)) < scores).astype(np.int64)
        np.add.at(counts.reshape(-1), labels * LEVELS + levels, 1)
        measurement.add(rows := Scored.of(labels, scores))
        if arguments.groups:
            users = pa.array(random.integers(arguments.groups, size=len(scores)))
            grouped.add(rows, users.cast(pa.string()))
    result = {"auc": measurement.finish()[0]["auc"]} | (
        grouped.finish() if arguments.groups else {}
    )
    status = Path("/proc/self/status").read_text()
    result["peak_mb"] = int(status.split("VmHWM:")[1].split()[0]) >> 10
    result["seconds"] = round(time.perf_counter() - started, 1)
    others, clicks = counts
    doubled_wins = int((clicks * (2 * np.cumsum(others) - others)).sum())
    result["counted_auc"] = doubled_wins / (2 * int(clicks.sum()) * int(others.sum()))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
