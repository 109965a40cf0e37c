"""What the training peers share: their job, its batches in memory, and the clock."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

WARM_UP_STEPS = 3


def read_job() -> dict[str, Any]:
    """The first argument: a model's config, with `encoded` for the ETL's folder."""
    job = json.loads(sys.argv[1])
    sizes = json.loads(Path(job["encoded"], "model_size.json").read_text())
    return job | {"tables": {name: largest + 1 for name, largest in sizes.items()}}


def read_batches(job: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each has dense values [rows, 13], ids [26, rows] and labels."""
    size, rows = job["batch_size"], pq.read_table(Path(job["encoded"], "train"))
    rows = rows.slice(0, min(job["steps"], len(rows) // size) * size)
    dense = np.column_stack([rows[f"I{number}"] for number in range(1, 14)])
    ids, labels = np.stack([rows[name] for name in job["tables"]]), np.array(rows["label"])
    parts = (slice(start, start + size) for start in range(0, len(rows), size))
    return [(dense[part], ids[:, part].copy(), labels[part]) for part in parts]


def report_rate(job: dict[str, Any], step: Callable[[Any], Any], batches: Sequence[Any]) -> None:
    """`step` returns the loss. Reading it waits for the device."""
    for batch in batches[:WARM_UP_STEPS]:
        float(step(batch))
    started = time.perf_counter()
    for number in range(job["steps"]):
        loss = step(batches[number % len(batches)])
    loss, seconds = float(loss), time.perf_counter() - started
    print(json.dumps({"rows_per_second": job["steps"] * job["batch_size"] / seconds, "loss": loss}))
