"""Importance and the baseline, on logs whose signal was planted."""

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import OneHotEncoder

import signals
from ctrflow.evaluation.importance.columns import Columns
from ctrflow.evaluation.importance.measuring import measure_importance
from ctrflow.evaluation.importance.rises import Model
from ctrflow.evaluation.reservoir import Reservoir
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.binary import Binary
from ctrflow.transform.features import Place
from ctrflow.transform.spec import TransformSpec
from support import ODD_NAME, read, run_etl, stage, write_config, write_every_feature

FOLDER = "out/evaluate/m"


def evaluate(data, model, **sections):
    config = write_config(name="explained", data=data, models={"m": model}, **sections)
    for command in ("etl", "train", "evaluate"):
        stage(command, config, "--out", "out")
    return [read(f"{FOLDER}/{name}.json") for name in ("importance", "curves", "metrics")]


def test_planted_columns_lead_and_only_idle_ones_could_be_dropped(mlflow_client):
    rows, random = 40_000, np.random.default_rng(0)
    users, items, others = random.integers(30, size=(3, rows))
    price, noise, mood = random.normal(size=(3, rows))
    slots = random.integers(4, size=rows)
    logits = np.where(items % 3, 0.8, -0.8) + 1.5 * price - 0.5 * slots
    logs = signals.clicked(random, logits, user=users, item=items, noise=noise, mood=mood)
    logs = logs.assign(slot=slots, liked=1 * (random.random(rows) < signals.sigmoid(2 * mood)))
    logs = logs.assign(**{ODD_NAME: price}, shop=others, at=1_700_000_000 + 60 * np.arange(rows))
    logs.to_csv("train.csv", index=False)
    pd.DataFrame({"item": range(30), "brand": np.arange(30) % 3}).to_csv("items.csv", index=False)
    data = {
        "train": "train.csv",
        "label": "y",
        "tasks": {"like": "liked"},
        "dense": [ODD_NAME, "noise", "mood"],
        "categorical": ["user", "brand", "shop"],
        "position": "slot",
        "joins": [{"path": "items.csv", "key": "item", "take": ["brand"]}],
        "time": {"column": "at", "format": "unix", "features": ["hour"]},
        "past": {"counters": [["user", "shop"]]},
        "split": {"valid": 0.2, "test": 0.1},
        "downsample": {"keep_negatives": 0.5},
    }
    rises, curves, metrics = evaluate(
        data, {"epochs": 2, "target_statistics": False}, evaluation={"group_by": "user"}
    )

    assert list(rises)[:3] == [ODD_NAME, "brand", "item"]
    assert set(list(rises)[3:]) == {"noise", "mood", "user", "shop", "at", "past.user+shop"}
    assert list(rises.values()) == sorted(rises.values(), reverse=True)
    valid = logs.loc[pd.read_parquet("out/etl/valid")["__row__"]]
    without = logits[valid.index] + 1.5 * (random.permutation(valid[ODD_NAME]) - valid[ODD_NAME])
    due = log_loss(valid["y"], signals.sigmoid(without)) - log_loss(valid["y"], valid["p"])
    assert rises[ODD_NAME] == pytest.approx(due, rel=0.2)
    assert set(curves["importance"]["droppable"]) == {"noise", "shop", "past.user+shop"}
    assert curves["importance"]["loss"] == "log loss"

    # The truth is linear, so the baseline all but finds it.
    baseline = metrics["valid"]["baseline"]
    placed = baseline["with_position"]
    assert placed["auc"] == pytest.approx(roc_auc_score(valid["y"], valid["p"]), abs=0.004)
    assert placed["log_loss"] == pytest.approx(log_loss(valid["y"], valid["p"]), abs=0.005)
    assert baseline["calibration"] == pytest.approx(1, abs=0.04)
    assert baseline["grouped_auc"] == pytest.approx(baseline["auc"], abs=0.01)
    assert metrics["test"]["baseline"]["rows"] == metrics["test"]["rows"]

    experiments = [own.experiment_id for own in mlflow_client.search_experiments()]
    wanted = f"metrics.`importance/brand` > {rises['brand'] - 1e-9}"
    (run,) = mlflow_client.search_runs(experiments, f"{wanted} and tags.`ctrflow.model` = 'm'")
    logged = [own for key, own in run.data.metrics.items() if key.startswith("importance/")]
    assert sorted(logged) == sorted(rises.values())
    assert "importance.json" in {own.path for own in mlflow_client.list_artifacts(run.info.run_id)}


def test_a_weighted_regression_agrees_with_scikit_learn_and_importance_can_be_turned_off(tmp_path):
    rows, random = 6000, np.random.default_rng(1)
    logs = pd.DataFrame({"item": random.integers(200, size=rows), "x": random.normal(size=rows)})
    logs["w"] = random.choice([0.1, 1.9], rows)
    slopes = np.where(logs["w"] > 1, 20, -20)  # without weights, x would tell nothing
    logs["y"] = 500 + slopes * logs["x"] + random.normal(0, 10, 200)[logs["item"]]
    logs.to_csv("train.csv", index=False)
    label = {"column": "y", "task": "regression"}
    data = {"train": "train.csv", "label": label, "weight": "w", "split": {"valid": 0.3}}
    data |= {"dense": ["x"], "categorical": ["item"]}
    rises, curves, metrics = evaluate(data, {"architecture": "logistic", "epochs": 3})

    train, valid = (pd.read_parquet(f"out/etl/{split}") for split in ("train", "valid"))
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(train[["item"]])

    def inputs(rows):
        return np.column_stack([rows["x"], encoder.transform(rows[["item"]])])

    def rmse(rows):
        scores = peer.predict(inputs(rows))
        return root_mean_squared_error(rows["y"], scores, sample_weight=rows["__weight__"])

    peer = Ridge(1).fit(inputs(train), train["y"], train["__weight__"])
    assert metrics["valid"]["baseline"]["rmse"] == pytest.approx(rmse(valid), rel=0.01)
    assert curves["baseline"]["name"] == "ridge regression"
    assert f"all {len(train):,} training rows" in curves["baseline"]["about"]
    shuffled = valid.assign(x=random.permutation(valid["x"]))
    assert rises["x"] == pytest.approx(rmse(shuffled) - rmse(valid), rel=0.2)
    assert curves["importance"]["loss"] == "RMSE"

    stage("evaluate", "config.yaml", "--out", "out", "--set", "evaluation.importance=false")
    assert not (tmp_path / FOLDER / "importance.json").exists()
    assert "importance" not in read(f"{FOLDER}/curves.json")
    assert read(f"{FOLDER}/metrics.json") == metrics


def test_a_baseline_from_a_sample_finds_rare_clicks_and_stays_calibrated(monkeypatch):
    monkeypatch.setattr("ctrflow.runs.explaining._FREE_CELLS", 0)
    rows, random = 60_000, np.random.default_rng(2)
    items, x = random.integers(50, size=rows), random.normal(size=rows)
    logs = signals.clicked(random, random.normal(size=50)[items] + x - 4, item=items, x=x)
    logs.to_csv("train.csv", index=False)
    data = {"train": "train.csv", "label": "y", "dense": ["x"], "categorical": ["item"]}
    model = {"architecture": "logistic", "steps": 2}
    _, curves, metrics = evaluate(data | {"split": {"valid": 0.3}}, model)

    train, valid = (pd.read_parquet(f"out/etl/{split}") for split in ("train", "valid"))
    inputs = [pd.get_dummies(own[["x", "item"]], columns=["item"]) for own in (train, valid)]
    scores = LogisticRegression().fit(inputs[0], train["y"]).predict_proba(inputs[1])[:, 1]
    baseline = metrics["valid"]["baseline"]
    assert f"a sample of {len(train) // 5:,} of the {len(train):,}" in curves["baseline"]["about"]
    assert baseline["auc"] == pytest.approx(roc_auc_score(valid["y"], scores), abs=0.004)
    assert baseline["mean_score"] == pytest.approx(scores.mean(), rel=0.04)
    assert curves["importance"]["droppable"] == []  # the model has learned next to nothing


def test_derived_features_change_with_their_columns(tmp_path):
    config = yaml.safe_load(write_every_feature(tmp_path, 400).read_text())
    more = {
        "sequences": {"recent": {"of": "last_item"}},
        "past": {"histories": {"seen": {"of": "item", "by": "user"}}},
    }
    logs = pd.read_csv("train.csv", dtype=str, keep_default_na=False)
    logs[logs["when"] != ""].to_csv("train.csv", index=False)
    encoded = run_etl(config["etl"], **config["data"], **more)
    columns = Columns.of(TransformSpec.load(encoded.folder / "transform"))
    alone = ["kg", "score", "last_item", ODD_NAME, "device", "tags", "themes", "recent", "seen"]
    assert {name: set(own) for name, own in columns.features.items()} == {
        "price": {"price", "price_bin"},
        "user": {"user", "user_hour"},
        "when": {"when_hour", "when_weekday", "user_hour"},
        "item": {"item", "item_brand"},
        "brand": {"brand", "item_brand"},
    } | {name: {name} for name in alone}
    assert columns.users["item"] >= {"brand", "kg", "themes", "seen"}
    assert columns.users["last_item"] == {"recent"}


def importance_of(logits_of, values, train=None, trained_rows=10**6, seed=0, crosses=None):
    """Of a model that knows the truth. Rows stream by as they do in evaluation."""
    task, crosses, scored = Binary("y"), crosses or {}, []
    places = {name: Place("dense", at) for at, name in enumerate(values)}

    def served(rows):
        scored.append(len(rows))
        return signals.sigmoid(logits_of(rows)).astype(np.float32)[:, None]

    def batch_of(frame):
        return Batch(places, {"dense": frame.to_numpy(np.float32)}, {})

    rows = batch_of(values)
    clicks = np.random.default_rng(9).random(len(rows)) < served(rows)[:, 0]
    rows.labels["y"], sample = clicks.astype(np.float32), Reservoir(task, 10_000, seed)
    for start in range(0, len(rows), 4096):
        sample.add(rows.take(slice(start, start + 4096)))
    features = {
        name: [name, *(cross for cross, parts in crosses.items() if name in parts)]
        for name in values
        if name not in crosses
    }
    found = measure_importance(
        Model(served, [task], {}),
        Columns(features, {}, crosses),
        sample,
        rows if train is None else batch_of(train),
        trained_rows=trained_rows,
        kept=[],
        seed=seed,
    )
    return found.rises, found.details, sum(scored[1:])


def normal(rows, names):
    return pd.DataFrame(np.random.default_rng(3).normal(size=(rows, len(names))), columns=names)


def test_sorted_rows_and_rare_clicks_give_the_true_rise_within_its_error():
    values = normal(200_000, ["a", "b"]).sort_values("a")
    p, q = (signals.sigmoid(own - 4) for own in (values["a"], normal(200_000, ["a"])["a"]))
    p, q = p.to_numpy(), q.to_numpy()
    due = np.mean(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
    found = [importance_of(lambda rows: rows["a"] - 4, values, seed=own) for own in range(12)]
    rises = [own[0]["a"] for own in found]
    error = found[0][1]["errors"]["a"]
    assert np.mean(rises) == pytest.approx(due, rel=0.05)
    assert error / 2 < np.std(rises) < 1.5 * error < 0.1 * due
    assert importance_of(lambda rows: rows["a"] - 4, values) == found[0]


def test_too_few_rows_a_copy_or_a_column_that_stands_still_is_no_reason_to_drop():
    def logits_of(rows):
        return 2 * rows["a"] + sum(0.06 * rows[name] for name in copies) + rows["sale"]

    copies = [f"copy{at}" for at in range(8)]
    values = normal(10_000, ["a", "b", "noise"]).assign(sale=0, constant=0)
    values["new"] = np.arange(len(values)) % 3
    values = values.assign(**dict.fromkeys(copies, values.pop("b")))
    train = values.assign(sale=np.arange(len(values)) % 2, new=0)
    droppable = set(importance_of(logits_of, values, train)[1]["droppable"])
    assert {"noise", "constant"} <= droppable < {"noise", "constant", *copies}
    assert importance_of(logits_of, values[:100], train)[1]["droppable"] == []


def test_a_cross_keeps_what_its_other_part_tells():
    values = pd.DataFrame(np.random.default_rng(4).integers(4, size=(5000, 2)), columns=["a", "b"])
    values["ab"] = 4 * values["a"] + values["b"]
    rises, _, _ = importance_of(
        lambda rows: rows["ab"] // 4 - 2, values, crosses={"ab": ["a", "b"]}
    )
    assert rises["a"] > 0.1
    assert rises["b"] == 0


def test_wide_logs_stay_within_the_budget_and_their_few_signals_are_found():
    values = normal(3000, [f"c{at}" for at in range(300)])
    rises, details, scored = importance_of(
        lambda rows: 2 * rows["c200"] + rows["c7"] + 0.002 * rows.dense.sum(1),
        values,
        trained_rows=200_000,
    )
    assert scored <= 0.16 * 200_000
    assert list(rises)[:2] == ["c200", "c7"]
    assert set(details["droppable"]) == set(values) - {"c200", "c7"}
