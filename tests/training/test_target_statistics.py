"""Target statistics, on rows whose label follows from a pair of ids."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import ctrflow
from ctrflow.models.target_statistics import TargetStatistics
from ctrflow.training.target_statistics.ordered import ordered_counts
from support import PAIRS, Encoded, day, pair_logs, read, write_config
from training_support import NEEDS_GPU

QUICK = {"epochs": 1}


def statistics(out="out", model="default"):
    return read(f"{out}/train/{model}/summary.json").get("statistics")


def assert_counts_are_of(logs, out, model="default"):
    """Those that the validation rows get for the pair."""
    tensors = load_file(f"{out}/train/{model}/model/statistics.safetensors")
    ids = Encoded(f"{out}/etl").table("valid").to_pandas()[PAIRS["categorical"]].to_numpy()
    found = TargetStatistics(tensors, is_binary=True).look_up(torch.tensor(ids))
    asked = pd.read_parquet(f"{out}/etl/raw/valid")[["team", "resource"]].astype(int)
    sums = logs.groupby(["team", "resource"])["y"].agg(["size", "sum"])
    expected = asked.join(sums, on=["team", "resource"]).fillna(0)[["size", "sum"]]
    at = statistics(out, model)["keys"].index(["team", "resource"])
    np.testing.assert_array_equal(found[:, at], expected)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.booleans()), min_size=1),
    st.integers(0, 5),
)
def test_a_row_sees_one_side_and_never_its_own_label(rows, held_out):
    training = max(len(rows) - held_out, 1)
    keys, labels, is_counted = map(np.array, zip(*rows, strict=True))
    is_counted[training:] = False
    for at, counts in enumerate(ordered_counts(keys, labels, is_counted, training)):
        side = range(at + 1, len(rows)) if at < training // 2 else range(at)
        seen = [labels[other] for other in side if keys[other] == keys[at] and is_counted[other]]
        assert counts.tolist() == [len(seen), sum(seen)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_the_default_finds_the_pair_and_serves_what_was_judged(device, cli):
    (logs := pair_logs(12_000)).to_csv("train.csv", index=False)
    models = {"default": QUICK | {"device": device}, "off": QUICK | {"target_statistics": False}}
    result = ctrflow.run(write_config(data=PAIRS, models=models), "out")
    raw = pd.read_parquet("out/etl/raw/valid")
    held_out, auc = logs.loc[raw["__row__"]], result.metrics["valid"]["auc"]
    assert auc > roc_auc_score(held_out["y"], held_out["p"]) - 0.06
    assert auc > read("out/evaluate/off/metrics.json")["valid"]["auc"] + 0.1
    assert statistics(model="off") is None
    assert read("out/train/default/summary.json")["valid"]["auc"] == pytest.approx(auc)
    assert "<bdi>team+resource</bdi>" in Path("out/evaluate/default/report.html").read_text()
    assert_counts_are_of(logs.drop(held_out.index), "out")

    served, evaluated = ctrflow.load_model("out"), "out/evaluate/default/valid_scores.parquet"
    np.testing.assert_allclose(served.predict(raw), pd.read_parquet(evaluated)["score"], atol=1e-5)
    strangers = served.predict(raw.assign(team="new"))
    assert abs(strangers.mean() - logs["y"].mean()) < 0.15

    stored = Path("out/train/default/model/statistics.safetensors")
    stored.write_bytes(stored.read_bytes()[:-1] + b"x")
    shutil.rmtree("out/export")
    assert "statistics.safetensors" in cli("export", "config.yaml", "--out", "out", status=2)


@pytest.mark.parametrize(
    "data",
    [
        {"label": {"column": "amount", "task": "regression"}},
        {"downsample": {"keep_negatives": 0.5}, "weight": "w"},
    ],
)
def test_scores_keep_their_unit(data, cli):
    logs = pair_logs(12_000).assign(amount=lambda rows: 500 + 40 * rows["y"], w=3)
    logs.to_csv("train.csv", index=False)
    other = {"architecture": "logistic", "target_statistics": True}
    write_config(data=PAIRS | data, models={"default": QUICK | other})
    for stage in ("etl", "train", "evaluate"):
        cli(stage, "config.yaml", "--out", "out")
    assert ["team", "resource"] in statistics()["keys"]
    rows = pd.read_parquet("out/evaluate/default/valid_scores.parquet")
    assert abs(rows["score"].mean() - rows["label"].mean()) < 0.1 * rows["label"].std()
    assert np.corrcoef(rows["score"], rows["label"])[0, 1] > 0.55


def test_hundreds_of_dense_columns_are_served_too():
    logs = pair_logs(5000)
    numbers = pd.DataFrame(np.random.default_rng(0).random((5000, 200))).round(2).add_prefix("x")
    pd.concat([logs, numbers], axis=1).to_csv("train.csv", index=False)
    model = QUICK | {"architecture": "logistic", "target_statistics": True}
    config = write_config(data=PAIRS | {"dense": [*numbers]}, models={"default": model})
    assert ctrflow.run(config, "out").metrics["valid"]["auc"] > 0.75
    assert statistics()["keys"][0] == ["team", "resource"]


def test_the_rows_of_one_search_do_not_give_each_other_away(cli):
    """Each search has one click, so its other rows would tell a validation row's label."""
    random = np.random.default_rng(0)
    logs = pd.DataFrame({"search": np.arange(10_000) // 5, "y": np.arange(10_000) % 5 == 0})
    logs["hotel"] = random.integers(300, size=len(logs))
    logs.to_csv("train.csv", index=False)
    data = PAIRS | {"categorical": ["search", "hotel"]}
    for stage in ("etl", "train"):
        cli(stage, write_config(data=data, models={"default": QUICK}), "--out", "out")
    assert read("out/train/default/summary.json")["valid"]["auc"] < 0.55

    is_valid = random.random(len(logs)) < 0.1
    logs[~is_valid].to_csv("train.csv", index=False)
    logs[is_valid].to_csv("valid.csv", index=False)
    write_config(data=data | {"valid": "valid.csv"}, models={"default": QUICK})
    cli("etl", "config.yaml", "--out", "own")
    assert "the same search compete for clicks" in cli("train", "config.yaml", "--out", "own")


def test_rows_of_weight_0_are_left_out(cli):
    logs, wrong = pair_logs(8000), pair_logs(8000, seed=1)
    both = pd.concat([logs.assign(w=1), wrong.assign(w=0, y=1 - wrong["y"])])
    both.to_csv("train.csv", index=False)
    pair_logs(1000, seed=2).assign(w=1).to_csv("valid.csv", index=False)
    write_config(data=PAIRS | {"weight": "w", "valid": "valid.csv"}, models={"default": QUICK})
    for stage in ("etl", "train"):
        cli(stage, "config.yaml", "--out", "out")
    assert_counts_are_of(logs, "out")


def test_a_key_that_helps_only_on_the_training_rows_is_not_kept(cli):
    pair_logs(8000).to_csv("train.csv", index=False)
    pair_logs(2000, seed=1).assign(y=lambda rows: 1 - rows["y"]).to_csv("valid.csv", index=False)
    write_config(data=PAIRS | {"valid": "valid.csv"}, models={"default": QUICK})
    for stage in ("etl", "train"):
        cli(stage, "config.yaml", "--out", "out")
    assert ["team", "resource"] not in (statistics() or {"keys": []})["keys"]


@pytest.mark.parametrize("is_noise", [False, True])
def test_among_many_columns_it_finds_the_pair_or_keeps_nothing(is_noise, cli):
    logs, random = pair_logs(8000), np.random.default_rng(3)
    noise = {f"c{at}": random.integers(5 + 20 * at, size=len(logs)) for at in range(14)}
    logs["y"] = random.permutation(logs["y"]) if is_noise else logs["y"]
    logs.assign(**noise).to_csv("train.csv", index=False)
    data = PAIRS | {"categorical": [*noise, *PAIRS["categorical"]]}
    for stage in ("etl", "train"):
        cli(stage, write_config(data=data, models={"default": QUICK}), "--out", "out")
    assert Path("out/train/default/model/statistics.safetensors").exists() != is_noise
    assert is_noise or statistics()["keys"][0] == ["team", "resource"]


def test_a_warm_start_counts_on_from_its_parent(cli):
    Path("logs").mkdir()
    days = [pair_logs(4000, seed) for seed in range(4)]
    for number, logs in enumerate(days, 1):
        logs.to_csv(f"logs/{day(number)}.csv", index=False)
    sections = {"daily": {"incremental": True, "train_days": 2}, "models": {"default": QUICK}}
    write_config(name="pairs", data=PAIRS | {"train": "logs/{date}.csv"}, **sections)
    cli("run", "config.yaml", f"--date={day(4)}", "--out=first")
    assert "warm start" in cli("run", "config.yaml", f"--date={day(5)}", "--out=second")
    assert_counts_are_of(pd.concat(days[:3]), "second")
    assert read("second/promote/promotion.json")["outcome"] == "promoted"
    assert cli("run", "config.yaml", f"--date={day(5)}", "--out=second").count("up to date") == 6


def test_tensorflow_refuses_them():
    model = {"backend": "tensorflow", "target_statistics": True}
    with pytest.raises(ctrflow.UserError, match="target_statistics is not in TensorFlow"):
        ctrflow.load_config(write_config(data=PAIRS, models={"m": model}))
