"""Tasks and sequences on KuaiRand: beside torch-rechub, and beside models of one task."""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import PEERS, Bench, print_header, print_row
from ctrflow import load_config
from ctrflow.storage import Json

_BATCH_SIZE = 1024
_RATES = "Rows a second", "Without a loader"
_WATCHED = {"watched": {"of": "video_id", "by": "user_id", "where": "is_click", "length": 50}}


def of_tasks(bench: Bench) -> None:
    print_header("Model", "Click", "Long view", "Like", "Watch time, RMSE in ms", *_RATES)
    _beside_rechub(bench, _recipe(bench) | {"past": None}, ["mmoe", "ple"])


def of_sequences(bench: Bench) -> None:
    print_header("Model", "Click", *_RATES)
    data = _recipe(bench) | {"tasks": {}, "past": {"every": "1h", "histories": _WATCHED}}
    _beside_rechub(bench, data, ["din"], ["bst"])


def of_sharing(bench: Bench) -> None:
    """What the label and a rare task gain or lose from the others, in the default model."""
    recipe = _recipe(bench)
    print_header("Counters", "Click, alone", "Click, of four", "Like, alone", "Like, of four")
    for title, past in (("None", None), ("Hourly", recipe["past"])):
        data = recipe | {"past": past}
        click, like, four = (
            np.mean([_ours(bench, own, seed, "autofm") for seed in range(bench.repeats)], axis=0)
            for own in (data | {"tasks": {}}, data | {"tasks": {}, "label": "is_like"}, data)
        )
        print_row(title, *(f"{auc:.4f}" for auc in (click[0], four[0], like[0], four[2])))


def _recipe(bench: Bench) -> Json:
    data = load_config("kuairand").data.model_dump(mode="json", exclude_defaults=True)
    old, new = (json.dumps(str(own))[1:-1] for own in (Path("data").absolute(), bench.data))
    moved: Json = json.loads(json.dumps(data).replace(old, new))
    return moved


def _beside_rechub(
    bench: Bench, data: Json, shared: list[str], others: list[str] | None = None
) -> None:
    runs: dict[str, list[list[float]]] = {}
    for seed in range(bench.repeats):
        for name in ("autofm", *shared, *(others or [])):
            title = "ctrflow's default" if name == "autofm" else f"ctrflow's {name}"
            runs.setdefault(title, []).append(_ours(bench, data, seed, name))
            if name in shared:
                arguments = bench.scratch / "outcomes", name, seed, _BATCH_SIZE
                found = bench.run(sys.executable, PEERS / "rechub_models.py", *arguments).result
                runs.setdefault(f"torch-rechub's {name}", []).append(
                    [*found["tasks"], *found["rates"]]
                )
    for title, own in runs.items():
        cells = [f"{x:.4f}" if x <= 1 else f"{x:,.0f}" for x in np.mean(own, axis=0)]
        print_row(title, *cells, *[""] * title.startswith("ctrflow"))


def _ours(bench: Bench, data: Json, seed: int, name: str) -> list[float]:
    """Each task's test AUC or RMSE, and the rows a second."""
    model = {} if name == "autofm" else {"architecture": name, "batch_size": _BATCH_SIZE}
    config = bench.config("outcomes", seed=seed, data=data, models={name: model})
    out = bench.emptied("outcomes")
    for stage in ("etl", "train", "evaluate"):
        bench.ctrflow(stage, config, "--out", out)
    test = json.loads((out / f"evaluate/{name}/metrics.json").read_text())["test"]
    rate = json.loads((out / f"train/{name}/summary.json").read_text())["rows_per_second"]
    return [
        *(own.get("auc") or own["rmse"] for own in (test, *test.get("tasks", {}).values())),
        rate,
    ]
