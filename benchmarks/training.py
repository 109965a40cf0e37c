"""Rows a second in training. ctrflow's rate counts its loader; a peer's batches are in memory."""

import json
import re
import shutil
import statistics
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import CRITEO, PEERS, Bench, Finished, print_header, print_row

Model = dict[str, Any]

ROWS = 2_000_000
_KEYS = ("embedding_dim", "bottom_mlp", "top_mlp", "batch_size", "steps")
SHAPES = {
    "Small": dict(zip(_KEYS, (4, [8, 4], [128, 64], 1024, 800), strict=True)),
    "Medium": dict(zip(_KEYS, (16, [64, 16], [256, 128], 4096, 120), strict=True)),
    "Large": dict(
        zip(_KEYS, (128, [512, 256, 128], [1024, 1024, 512, 256], 4096, 16), strict=True)
    ),
}


def against_torchrec(bench: Bench) -> None:
    print_header("Model", "ctrflow, rows/s", "TorchRec", "Ratio", "The MLPs alone")
    for name in SHAPES:
        model = _model(bench, name)
        peers = {own: partial(_peer, bench, own, model) for own in ("torchrec_dlrm", "mlps_alone")}
        ours, theirs, limit = bench.medians({"ours": partial(_rate, bench, model), **peers})
        print_row(name, shown(ours), shown(theirs), f"{ours / theirs:.2f}", shown(limit))


def torchrec_rate(bench: Bench, name: str) -> float:
    return _peer(bench, "torchrec_dlrm", _model(bench, name))


def sharded(bench: Bench) -> None:
    print_header("Model", "Two ranks, rows/s", "One", "Ratio", "Sent between the ranks, for a row")
    for name in ("Medium", "Large"):
        model = _model(bench, name)
        rates = {f"{n} ranks": partial(_rate, bench, model | {"workers": n}) for n in (2, 1)}
        before = _loopback_bytes()
        two, one = bench.medians(rates)
        sent = (_loopback_bytes() - before) / (bench.repeats * model["steps"] * model["batch_size"])
        print_row(name, shown(two), shown(one), f"{two / one:.2f}", f"{sent / 1e3:.1f} KB")


def offloaded(bench: Bench) -> None:
    print_header("Model", "ctrflow, rows/s", "Table by table", "Ratio")
    for name in ("Small", "Medium"):
        model = _model(bench, name)
        peer = partial(_peer, bench, "copied_tables", model)
        _compare(bench, name, model | {"offload": "host"}, peer)


def against_keras(bench: Bench) -> None:
    print_header("Model", "ctrflow, rows/s", "Keras", "Ratio")
    for name in ("Small", "Medium"):
        model = _model(bench, name) | {"optimizer": "adagrad"}  # Keras has no row-wise one
        peer = partial(_peer, bench, "keras_dlrm", model | {"steps": -(-model["steps"] // 2)})
        _compare(bench, name, model | {"backend": "tensorflow"}, peer)


def checkpoints(bench: Bench) -> None:
    print_header("Model", "A checkpoint", "Stall", "Share of training, at one in ten minutes")
    for name in ("Medium", "Large"):
        model = _model(bench, name) | {"steps": bench.repeats, "checkpoint_every_steps": 1}
        stalls = re.findall(r"checkpoint at step \S+ took (\S+) s", _train(bench, model).log)
        stall = statistics.median(map(float, stalls))
        newest = max((_folder(bench) / "train/main/checkpoints").glob("step-*"))
        size = sum(path.stat().st_size for path in newest.rglob("*.safetensors"))
        print_row(name, f"{size / 1e6:.0f} MB", f"{stall:.2f} s", f"{stall / 600:.2%}")


def busy(bench: Bench) -> None:
    print_header("Model", "Alone, rows/s", "The slower of two at once", "Ratio")
    for name, model in {"The default": _default(bench), "Medium": _model(bench, "Medium")}.items():
        rates = {"one": partial(_rate, bench, model), "two": partial(_beside_another, bench, model)}
        alone, shared = bench.medians(rates)
        print_row(name, shown(alone), shown(shared), f"{shared / alone:.2f}")


def _beside_another(bench: Bench, model: Model) -> float:
    folder, names = _folder(bench), ["main", "other"]
    shutil.rmtree(folder / "train", ignore_errors=True)
    bench.ctrflow("plan", _config(bench, model, names), "--out", folder)

    def rate(name: str) -> float:
        own = replace(bench, scratch=bench.emptied(name))
        (own.scratch / "home").symlink_to(bench.scratch / "home")
        own.ctrflow("train", folder / "config.yaml", "--out", folder, "--model", name)
        return json.loads((folder / f"train/{name}/summary.json").read_text())["rows_per_second"]

    with ThreadPoolExecutor() as threads:
        return min(threads.map(rate, names))


def _default(bench: Bench) -> Model:
    steps = {"steps": bench.scaled(600, 2), "eval_every_steps": 10**9}
    return steps | {"target_statistics": False, "device": bench.device}


def _compare(bench: Bench, name: str, model: Model, peer: Any) -> None:
    ours, theirs = bench.medians({"ours": partial(_rate, bench, model), "peer": peer})
    print_row(name, shown(ours), shown(theirs), f"{ours / theirs:.2f}")


def _model(bench: Bench, name: str) -> Model:
    steps = bench.scaled(SHAPES[name]["steps"] * (20 if bench.device == "cuda" else 1), 2)
    rule = {"optimizer": "rowwise_adagrad", "learning_rate": 0.01, "device": bench.device}
    return SHAPES[name] | rule | {"steps": steps, "eval_every_steps": steps}


def _config(bench: Bench, model: Model, names: Iterable[str] = ("main",)) -> Path:
    logs = bench.logs(bench.scaled(ROWS, 10_000))
    data = CRITEO | {"train": logs, "valid": bench.logs(2000, seed=1)}
    etl = {"min_count": 1, "max_size": 200_000}
    return bench.config("training", data=data, etl=etl, models=dict.fromkeys(names, model))


def _folder(bench: Bench) -> Path:
    if not (folder := bench.scratch / "training").exists():
        bench.ctrflow("etl", _config(bench, {}), "--out", folder)
    return folder


def _train(bench: Bench, model: Model) -> Finished:
    shutil.rmtree((folder := _folder(bench)) / "train", ignore_errors=True)
    return bench.ctrflow("train", _config(bench, model), "--out", folder)


def _rate(bench: Bench, model: Model) -> float:
    _train(bench, model)
    return json.loads((_folder(bench) / "train/main/summary.json").read_text())["rows_per_second"]


def _peer(bench: Bench, script: str, model: Model) -> float:
    job = json.dumps(model | {"encoded": str(_folder(bench) / "etl")})
    return bench.run(sys.executable, PEERS / f"{script}.py", job).result["rows_per_second"]


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def shown(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"
