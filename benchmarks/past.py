"""The past: its accuracy beside boosted trees with the same counters, and its cost."""

import json
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks import drifting_logs
from benchmarks.drifting_logs import TimedLogs
from benchmarks.harness import CRITEO, PEERS, Bench, Finished, print_header, print_row

_PEERS = {"lightgbm": "LightGBM", "catboost": "CatBoost"}
_ROWS, _DAYS = 5_000_000, 7


def on_real_logs(bench: Bench) -> None:
    logs = drifting_logs.kuairand(bench)
    _compare(bench, {("KuaiRand", every): logs for every in ("1d", "1h")}, bench.repeats)


def on_generated_logs(bench: Bench) -> None:
    news, hotels = drifting_logs.news(bench), drifting_logs.hotels(bench)
    _compare(bench, {("News", "1d"): news, ("News", "1h"): news, ("Hotels", "1h"): hotels}, 1)


def without_counters(bench: Bench) -> None:
    sets = {
        "KuaiRand": drifting_logs.kuairand(bench),
        "News": drifting_logs.news(bench),
        "Hotels": drifting_logs.hotels(bench),
    }
    _compare(bench, {(name, None): logs for name, logs in sets.items()}, 1)


def cost(bench: Bench) -> None:
    data = CRITEO | {"columns": ["seconds", *CRITEO["columns"]], "train": _timed_logs(bench)}
    data |= {"time": {"column": "seconds", "format": "unix"}, "split": {"by": "time"}}
    counters = {"every": "1h", "counters": ["C3", "C4", "C10", ["C3", "C9"]]}
    history = {"histories": {"clicked": {"of": "C4", "by": "C3", "where": CRITEO["label"]}}}
    pasts = {
        "None": None,
        "Four counters": counters,
        "And a history of 50 clicks": counters | history,
    }

    def etl(past: object) -> Finished:
        config = bench.config("cost", data=data | {"past": past})
        return bench.ctrflow("etl", config, "--out", bench.emptied("cost"))

    runs = bench.in_turns({name: partial(etl, past) for name, past in pasts.items()})
    seconds = {name: statistics.median(run.seconds for run in own) for name, own in runs.items()}
    print_header("The past", "The ETL's time", "Ratio", "Peak memory")
    for name, own in runs.items():
        peak, ratio = max(run.peak_bytes for run in own), seconds[name] / seconds["None"]
        print_row(name, f"{seconds[name]:.1f} s", f"{ratio:.2f}", f"{peak / 1e9:.2f} GB")


def growth(bench: Bench) -> None:
    """On narrow rows, where nearly all of the work is the past's."""
    history = {"clicked": {"of": "item", "by": "user", "where": "label"}}
    counters = ["user", "item", ["user", "tab"], ["item", "tab"]]
    data = {
        "label": "label",
        "categorical": ["user", "item", "tab"],
        "time": {"column": "seconds", "format": "unix"},
        "past": {"every": "1h", "counters": counters, "histories": history},
    }
    print_header("Rows", "The ETL's time", "Peak memory")
    for rows in (bench.scaled(_ROWS, 1000), bench.scaled(10 * _ROWS, 10_000)):
        config = bench.config("growth", data=data | {"train": _narrow_logs(bench, rows)})
        run = bench.ctrflow("etl", config, "--out", bench.emptied("cost"))
        print_row(f"{rows:,}", f"{run.seconds:.1f} s", f"{run.peak_bytes / 1e9:.2f} GB")


def _narrow_logs(bench: Bench, rows: int) -> Path:
    """A file a day. The users and items grow with the rows, and most histories are full."""
    folder, random, count = bench.emptied("narrow"), np.random.default_rng(0), rows // _DAYS
    for day in range(_DAYS):
        columns = {
            "seconds": 1_700_000_000 + (day * count + np.arange(count)) * 86_400 // count,
            "user": random.integers(rows // 250, size=count),
            "item": random.zipf(1.2, count) % (rows // 50),
            "tab": random.integers(9, size=count),
            "label": random.binomial(1, 0.4, count),
        }
        csv.write_csv(pa.table(columns), folder / f"{day}.csv")
    return folder


def _timed_logs(bench: Bench) -> Path:
    """Criteo-shaped rows, spread evenly over some days."""
    rows, path = bench.scaled(_ROWS, 1000), bench.scratch / "timed.tsv"
    with bench.logs(rows).open("rb") as source, path.open("wb") as target:
        for number, line in enumerate(source):
            target.write(b"%d\t%b" % (1_700_000_000 + number * _DAYS * 86_400 // rows, line))
    return path


def _compare(bench: Bench, sets: dict[tuple[str, str | None], TimedLogs], seeds: int) -> None:
    print_header("Logs", "Period", "ctrflow", *_PEERS.values(), "Predicted / observed on new items")
    for (name, every), logs in sets.items():
        runs = [_results(bench, logs, _job(bench, logs, every, seed)) for seed in range(seeds)]
        *pairs, on_new = np.mean(runs, axis=0)
        cells = (f"{auc:.4f} / {loss:.4f}" for auc, loss in np.reshape(pairs, (-1, 2)))
        print_row(name, every or "None", *cells, f"{on_new:.2f}")


def _job(bench: Bench, logs: TimedLogs, every: str | None, seed: int) -> Path:
    types = {"label": "int8", "seconds": "float64"} | dict.fromkeys(logs.dense, "float32")
    rows = logs.rows[[*types, *logs.categorical]].astype(
        types | dict.fromkeys(logs.categorical, "string")
    )
    data: dict[str, object] = {
        "label": "label",
        "dense": logs.dense,
        "categorical": logs.categorical,
    }
    data["time"] = {"column": "seconds", "format": "unix", "features": []}
    folder, parts = bench.emptied("splits"), np.searchsorted(logs.cuts, rows["seconds"], "right")
    for at, split in enumerate(("train", "valid", "test")):
        rows[parts == at].to_parquet(path := folder / f"{split}.parquet", index=False)
        data[split] = path
    data |= {"past": {"every": every, "counters": "auto"}} if every else {}
    return bench.config("past", seed=seed, data=data)


def _results(bench: Bench, logs: TimedLogs, job: Path) -> list[float]:
    out = bench.emptied("past")
    for stage in ("etl", "train", "evaluate"):
        bench.ctrflow(stage, job, "--out", out)
    ours = json.loads((out / "evaluate/default/metrics.json").read_text())["test"]
    script = sys.executable, PEERS / "counter_peers.py", job, out / "etl/transform/transform.json"
    measured = [ours, *(bench.run(*script, peer).result for peer in _PEERS)]
    train, test = (
        pd.read_parquet(bench.scratch / f"splits/{own}.parquet") for own in ("train", "test")
    )
    new = pd.read_parquet(out / "evaluate/default/test_scores.parquet")[
        ~test[logs.item].isin(train[logs.item])
    ]
    return [
        *(own[key] for own in measured for key in ("auc", "log_loss")),
        new["score"].sum() / new["label"].sum(),
    ]
