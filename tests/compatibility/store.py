"""Run by a release's own code: uses it as a user would, and keeps copies of what it stores.

`inputs/` holds the logs and configs, and `state/` all that ctrflow writes. `moments/NAME/` is
`state/` as it was at that moment, so a later moment is the answer to going on from an earlier one.
"""

import json
import shutil
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import ctrflow
from compatibility.command import command
from support import DAILY, SHOP, day, shop_logs, write_config, write_days, write_every_feature

# Tiny models must pass the gate, which still has to compare them.
ANY_MODEL = {"min_auc": 0.01, "max_normalized_entropy": 9, "calibration": [0.1, 10]}
ANY_MODEL |= {"auc_tolerance": 0.5, "loss_tolerance": 0.9}
SHORT = {"batch_size": 32, "steps": 36, "eval_every_steps": 36, "device": "cpu"}
LINEAR = {"architecture": "logistic"}  # the quickest to export


def add_pandas_spellings(settings):
    """Values that a release may know as they are written, and today's transforms do not."""

    def add(path, **columns):
        rows = pd.read_csv(path, dtype=str, keep_default_na=False)
        cells = {name: np.resize(own, len(rows)) for name, own in columns.items()}
        rows.assign(**cells).to_csv(path, index=False)

    for path in ("train.csv", "fresh.csv"):
        add(path, mobile=["True", "False", "true"], sizes=["1.0|2", "1|3.0", "[1, 2]", "", "2"])
    add("items.csv", brand=["True", "ÿ", "", "2.0"])
    settings["data"]["categorical"].append("mobile")
    settings["data"]["multi_valued"]["sizes"] = "|"
    settings["evaluation"]["slices"] = ["brand"]  # so the held-out rows bring it to the gate


def write_inputs(release):
    for plugin in release.glob("*.py"):
        shutil.copy(plugin, ".")
    models = yaml.safe_load((release / "models.yaml").read_text())
    promotion = ANY_MODEL | {"repository": "../state/live"}
    every = write_every_feature(Path(), 1000, promotion=promotion, evaluation={"group_by": "user"})
    settings = yaml.safe_load(every.read_text())
    settings["models"] = {name: SHORT | own for name, own in models.items()}
    settings["data"]["split"] = {"valid": 0.2, "test": 0.1}
    add_pandas_spellings(settings)
    write_config("every.yaml", **settings)

    shop_logs(500).to_csv("shop.csv", index=False)
    data = SHOP | {"train": "shop.csv", "label": {"column": "p", "task": "regression"}}
    write_config("regression.yaml", "regression", data=data, models={"m": SHORT | LINEAR})

    write_days(range(1, 6), rows=600)
    for number in range(1, 6):  # ads that are seen about once a day, so their counts carry over
        logs = pd.read_csv(path := f"logs/{day(number)}.csv")
        ads = np.random.default_rng(number).integers(600, size=len(logs))
        logs.assign(ad=ads.astype(float)).to_csv(path, index=False)  # "17.0", as pandas has ids
    write_config(
        "daily.yaml",
        "daily",
        data=DAILY | {"categorical": ["user", "item", "ad"]},
        etl={"min_count": 4, "dense": {"bins": 4}},
        daily={"incremental": True, "train_days": 2, "max_growth": 99},
        promotion=ANY_MODEL,
    )


def keep(moment):
    shutil.copytree(".", f"../moments/{moment}")


def run(name, out, **overrides):
    result = ctrflow.run(f"../inputs/{name}.yaml", out, overrides)
    assert result.outcome == "promoted", result.reasons
    Path(f"{out}.json").write_text(json.dumps(asdict(result)))


def use():
    command("etl ../inputs/every.yaml --out every")
    keep("encoded")
    command("train every/config.yaml --out every")
    keep("trained")
    run("every", "every")
    command("predict every ../inputs/fresh.csv -o fresh_scores.parquet")
    run("regression", "regression")
    command("predict regression ../inputs/shop.csv -o shop_scores.parquet")
    for date in (day(4), day(5)):
        run("daily", date, **{"daily.date": date})
    keep("promoted")
    for stage in ("etl", "train", "evaluate"):
        command(f"{stage} ../inputs/daily.yaml --date {day(6)} --out {day(6)}")
    keep("next_day")


def main(release):
    for folder in ("inputs", "state"):
        Path(folder).mkdir(exist_ok=True)
    with chdir("inputs"):
        write_inputs(release)
    with chdir("state"):
        use()
