"""Incremental training: a warm start from the champion, or a rebuild."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import ctrflow
from support import DAILY, SMALL, Encoded, day, read, write_config, write_days

MODEL = SMALL | {"learning_rate": 0.1, "epochs": None}


def configure(name, model=None, etl=None, data=None, **daily):
    write_config(
        name=name,
        data=DAILY | (data or {}),
        etl=etl or {},
        models={"m": MODEL | (model or {})},
        daily={"incremental": True, "train_days": 2, **daily},
        promotion={"auc_tolerance": 0.1, "loss_tolerance": 0.1},
    )


def on(number, *settings):
    """The run whose newest training day is `number`."""
    return [
        "config.yaml",
        f"--date={day(number + 2)}",
        f"--out={number}",
        *(f"--set={s}" for s in settings),
    ]


def lineage(number):
    return read(f"{number}/train/m/model/model.json")["spec"]["lineage"]


def add_ads(numbers):
    """Ids that come and go, many of them once a day."""
    for number in numbers:
        logs, random = pd.read_csv(path := f"logs/{day(number)}.csv"), np.random.default_rng(number)
        ads = random.integers(len(logs), size=len(logs)) + number * len(logs) // 4
        logs.assign(ad=np.where(logs.index % 2, ads, 0)).to_csv(path, index=False)


def test_each_day_is_used_once_and_no_id_moves(cli, mlflow_client):
    write_days(range(1, 8))
    add_ads(range(1, 8))
    ads, etl = {"categorical": ["user", "item", "ad"]}, {"min_count": 3, "dense": {"bins": 4}}
    configure("once", data=ads, etl=etl, exclude=[day(5)], max_growth=99)
    assert "from scratch on 2 days, 2026-03-01 to 2026-03-02, since there is no" in cli(
        "run", *on(2)
    )
    assert "warm start from version 1, with 2026-03-03" in cli("run", *on(3, "promotion.to=none"))
    assert "version 1, with 3 days, 2026-03-03 to 2026-03-06" in cli("run", *on(6))
    assert lineage(6)["series"]["days"] == [day(number) for number in (1, 2, 3, 4, 6)]
    assert read("6/train/m/summary.json")["rows"] == 3 * 3000
    assert read("6/promote/promotion.json")["outcome"] == "promoted"
    assert cli("run", *on(6)).count("up to date") == 6, "though the champion is now its own"

    first, last = Encoded("2/etl"), Encoded("6/etl")
    seen = pd.concat(pd.read_csv(f"logs/{day(n)}.csv", dtype=str) for n in (1, 2, 3, 4, 6))
    for table in ads["categorical"]:
        earlier, values = first.vocabulary(table), last.vocabulary(table)
        assert values[: len(earlier)] == earlier
        frequent = {value: count for value, count in Counter(seen[table]).items() if count >= 3}
        assert dict(zip(values, last.counts(table), strict=True)) == frequent
    then, now = (encoded.json("transform/transform.json") for encoded in (first, last))
    assert (now["dense"], now["bins"], now["extends"]) == (
        then["dense"],
        then["bins"],
        then["fingerprint"],
    )
    assert now["tables"][2]["unknown_count"] + sum(last.counts("ad")) == len(seen)

    mlflow_client.set_registered_model_alias("once", "champion", 1)
    cli(
        "etl",
        *on(6, "etl.partition_size=3000")[:2],
        "--out=chunked",
        "--set=etl.partition_size=3000",
    )
    Encoded("chunked/etl").assert_same_as(last)
    assert pd.read_parquet("chunked/etl/carried").equals(pd.read_parquet("6/etl/carried"))


@pytest.mark.parametrize(
    "model",
    [
        {"optimizer": "adam", "learning_rate": 0.01},
        pytest.param(
            {"workers": 2, "sharding": {"row_slice_above": 1}}, marks=pytest.mark.integration
        ),
        pytest.param({"backend": "tensorflow"}, marks=pytest.mark.integration),
    ],
    ids=["adam", "sharded", "tensorflow"],
)
def test_training_starts_from_the_champions_weights_and_state(cli, request, model):
    write_days(range(1, 5))
    configure(
        f"from_{request.node.callspec.id}",
        {key: model[key] for key in model.keys() - {"workers", "sharding"}},
    )
    cli("run", *on(2))
    own = [f"models.m.{key}={json.dumps(value)}" for key, value in model.items()]
    cli("etl", *on(3, *own))
    cli("train", *on(3, *own, "models.m.checkpoint_at_start=true"))
    (start,), parent = (
        Path("3/train/m/checkpoints").glob("step-000000000-*"),
        Path("2/train/m/model"),
    )

    def table(folder, part, index):
        files = sorted(
            (folder / part / str(index)).iterdir(), key=lambda f: int(f.name.split("-")[0])
        )
        return np.concatenate([next(iter(load_file(file).values())) for file in files])

    for name in ("dense.safetensors", "optimizer.safetensors"):
        np.testing.assert_equal(load_file(start / name), load_file(parent / name))
    for part in ("tables", "state"):
        then, now = table(parent, part, 1), table(start, part, 1)
        assert len(now) == len(then) + 2, "two items are new"
        np.testing.assert_array_equal(now[: len(then)], then)
        assert now[len(then) :].any() == (part == "tables")
    assert lineage(3)["series"]["earlier_steps"] == read("2/train/m/summary.json")["best_step"]
    summary = read("3/train/m/summary.json")
    assert summary["best_step"] == summary["steps"] == 24


@pytest.mark.parametrize(("min_auc", "parent"), [(0.5, 3), (0.99, 2)])
def test_a_day_that_late_clicks_have_corrected_is_run_again(cli, min_auc, parent):
    write_days(range(1, 6))
    configure(f"late_{parent}", keep_runs=1)
    cli("run", *on(2))
    logs = pd.read_csv(path := f"logs/{day(3)}.csv")
    logs.assign(y=logs["y"] * (logs.index % 12 > 0)).to_csv(path, index=False)
    assert "version 2 is models:" in cli("run", *on(3))
    logs.to_csv(path, index=False)
    output = cli("run", *on(3, f"promotion.min_auc={min_auc}"))
    assert "version 2 is kept in 3/replaced/2" in output
    assert ("version 3 is rejected" in output) == (parent == 2)
    assert f"warm start from version {parent}, with {day(4)}" in cli("run", *on(4))


def test_it_says_why_it_trains_from_scratch(cli):
    write_days(range(1, 8))
    configure("anew", etl={"max_size": 47})

    def reason(number, *settings):
        shutil.rmtree("trial", ignore_errors=True)
        output = cli("plan", *on(number, *settings), "--out=trial")
        (start,) = re.findall(r"plan: (?:warm start|training from scratch).*", output)
        return start.partition(", since ")[2]

    cli("run", *on(2))
    assert reason(3, "models.m.learning_rate=0.01", "models.m.dropout=0.1", "seed=3") == ""
    for change in (
        "models.m.top_mlp=[9]",
        "models.m.optimizer=sgd",
        "etl.min_count=9",
        "data.dense=[]",
    ):
        assert "the features or model m have changed" in reason(3, change)
    assert "has none of these models" in reason(3, "models={n: {}}")
    assert "holds the champion, version 1" in cli("run", *on(2, "seed=3"), status=2)
    assert "that was asked for" in reason(3, "daily.rebuild=true")
    assert "the last rebuild was 3 days ago" in reason(5, "daily.rebuild_every_days=3")
    assert "has trained on all these days" in reason(2)
    assert "has trained on later days" in reason(1)
    assert "which is now excluded" in reason(3, f"daily.exclude={day(2)}")
    output = cli("run", *on(3, "models.n={steps: 2}"))
    assert "warm start from version 1" in output
    assert "has no model n, so it starts from scratch on the new days" in output
    assert "table item has grown to etl.max_size, 47" in reason(4)
    shutil.rmtree("3/train")
    assert "the weights of version 2 are no longer in" in reason(4)


def test_after_a_rejected_rebuild_it_warm_starts_from_the_champion_in_bounded_tables(cli):
    write_days(range(1, 8))
    configure("lost", max_growth=1.01, rebuild_every_days=3)
    for number in (2, 3):
        cli("run", *on(number))
    output = cli("run", *on(4, "promotion.min_auc=0.99"))
    assert "since the tables have grown" in output
    assert "The next run warm-starts from the champion" in output
    assert "version 2, with 2 days, 2026-03-04 to 2026-03-05, and no new ids" in cli("run", *on(5))
    assert read("5/etl/model_size.json") == read("3/etl/model_size.json")
    assert "warm start from version 4" in cli("plan", *on(6))
    write_days([8])
    assert "the last rebuild was 3 days ago" in cli("plan", *on(7))


def test_a_rejected_rebuild_for_new_settings_is_warm_started_until_it_is_promoted(cli):
    write_days(range(1, 7))
    configure("contender", keep_runs=1)
    cli("run", *on(2))
    changed, strict = "models.m.top_mlp=[9]", "promotion.min_auc=0.99"
    output = cli("run", *on(3, changed, strict))
    assert "since the features or model m have changed" in output
    assert "it uses this version" in output
    assert "warm start from version 1" in cli("plan", *on(4)[:2], "--out=unchanged/4")
    assert "warm start from version 2, with 2026-03-04" in cli("run", *on(4, changed, strict))
    assert "warm start from version 3, with 2026-03-05" in cli("run", *on(5, changed))
    assert read("5/promote/promotion.json")["outcome"] == "promoted"
    assert lineage(5)["series"]["days"] == [day(number) for number in (2, 3, 4, 5)]


@pytest.mark.parametrize(
    ("model", "dropouts"),
    [
        ({"architecture": "autofm", "bottom_mlp": None}, (0, 0.2)),
        ({"architecture": "finalmlp", "second_mlp": [8, 8], "batch_norm": True}, (0.2, 0)),
        pytest.param({"backend": "tensorflow"}, (0, 0.2), marks=pytest.mark.integration),
    ],
    ids=["added", "removed", "tensorflow"],
)
def test_a_warm_start_keeps_its_weights_under_another_dropout(cli, request, model, dropouts):
    write_days(range(1, 5), rows=1500)
    configure(f"dropout_{request.node.callspec.id}", model | {"top_mlp": [8, 8, 8]})
    cli("run", *on(2, f"models.m.dropout={dropouts[0]}"))
    changed = on(3, f"models.m.dropout={dropouts[1]}", "models.m.checkpoint_at_start=true")
    assert "warm start from version 1" in cli("etl", *changed)
    cli("train", *changed)
    (start,) = Path("3/train/m/checkpoints").glob("step-000000000-*")
    for name in ("dense.safetensors", "optimizer.safetensors"):
        ours, theirs = (load_file(Path(folder, name)) for folder in (start, "2/train/m/model"))
        ordered = [[own[key] for key in sorted(own, key=in_order)] for own in (ours, theirs)]
        np.testing.assert_equal(*ordered)


def in_order(name):
    return [part.zfill(3) for part in name.split(".")]


def test_the_data_check_tells_a_changed_config_from_changed_logs(cli):
    write_days(range(1, 5))
    configure("roles", data={"dense": ["price", "item"], "categorical": ["user"]})
    cli("run", *on(2))
    moved = ["data.dense=[price]", "data.categorical=[user, item]", "etl.min_count=9999"]
    moved += ["data.label={column: y, positive: [0], negative: [1]}", "checks.label_rate.stop=1.01"]
    assert "data check: 0 warning(s)" in cli("etl", *on(3, *moved))
    logs = pd.read_csv(path := f"logs/{day(4)}.csv")
    logs.assign(price=logs["price"] * 100).to_csv(path, index=False)
    output = cli("etl", *on(3, *moved))
    assert "column price have shifted" in output
    assert "data check: 1 warning(s)" in output


@pytest.mark.integration
def test_tables_stay_bounded_over_thirty_days_of_churning_ids():
    write_days(range(1, 33), rows=1200)
    add_ads(range(1, 33))
    data, model = {"categorical": ["user", "item", "ad"]}, {"architecture": "logistic"}
    configure("churn", data=data, max_carried=300, rebuild_every_days=99, keep_runs=2)
    rows, starts = [], Counter()
    for number in range(2, 32):
        result = ctrflow.run(
            "config.yaml", None, {"daily.date": day(number + 2), "models.m": model}
        )
        assert result.outcome == "promoted"
        rows.append(sum(read(f"{result.out}/etl/model_size.json").values()))
        starts[str(read(f"{result.out}/plan.json")["days"]["rebuild_reason"])[:21]] += 1
        assert len(pd.read_parquet(f"{result.out}/etl/carried/2.parquet")) <= 300
    assert max(rows) < 3 * rows[0]
    assert starts["None"] > 20
    assert starts["the tables have grown"] >= 3
    assert len(list(Path("runs/churn").iterdir())) == 2
