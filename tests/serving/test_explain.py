"""`predict --explain`, against a planted signal and against scoring edited rows."""

import numpy as np
import pandas as pd
import pytest

import ctrflow
from past_support import NEWS, news_logs
from support import read, stage

LOGISTIC = {"architecture": "logistic", "batch_size": 256, "epochs": 6}


def explained(model, rows):
    rows.to_csv("rows.csv", index=False)
    stage("predict", model, "rows.csv", "-o", "effects.parquet", "--explain")
    return pd.read_parquet("effects.parquet")


def assert_follows_the_definition(run, rows, found):
    (file,) = run.glob("export/**/typical_values.json")
    model, typical = ctrflow.load_model(run), read(file)["columns"]
    assert list(found) == ["score", *(f"effect_{name}" for name in typical)]
    np.testing.assert_allclose(found["score"], model.predict(rows), atol=1e-6)
    for name, values in typical.items():
        edited = pd.concat(rows.assign(**{name: value}) for value in values)
        mean = model.predict(edited).reshape(len(values), -1).mean(0)
        np.testing.assert_allclose(found[f"effect_{name}"], found["score"] - mean, atol=2e-6)


def test_effects_recover_a_planted_signal_and_give_noise_none():
    random, count = np.random.default_rng(0), 20_000
    logs = pd.DataFrame(
        {
            "x": random.uniform(-1, 1, count),
            "item": random.choice(["a", "b", "c"], count, p=[0.7, 0.2, 0.1]),
            "noise": random.normal(size=count),
        }
    )

    def chance(rows):
        return 1 / (1 + np.exp(-1.5 * rows["x"] - rows["item"].map({"a": -1, "b": 1, "c": 2})))

    logs.assign(y=random.random(count) < chance(logs)).to_csv("train.csv", index=False)
    data = {"train": "train.csv", "label": "y", "dense": ["x", "noise"], "categorical": ["item"]}
    ctrflow.run({"name": "explained", "data": data, "models": {"main": LOGISTIC}}, "run")
    rows = logs[:100]
    found = explained("run", rows)
    for name in rows:
        others = [chance(rows.assign(**{name: value})) for value in logs[name][:400]]
        errors = found[f"effect_{name}"] - (chance(rows) - np.mean(others, 0))
        assert errors.abs().mean() < 0.025
    assert found["effect_noise"].abs().mean() < found["effect_x"].abs().mean() / 10


def test_an_effect_includes_joins_crosses_bins_and_the_hour(today):
    rows = pd.read_csv(today / "fresh.csv", dtype=str, keep_default_na=False)[:30]
    found = explained(today / "out", rows)
    assert_follows_the_definition(today / "out", rows, found)
    assert found["effect_when"].any()
    np.testing.assert_allclose(explained(today / "out", rows[7:8]), found[7:8], atol=1e-6)


def test_an_effect_includes_counters_histories_and_joined_columns_that_rows_bring(tmp_path):
    (logs := news_logs(12)).to_csv("train.csv", index=False)
    items = pd.DataFrame({"item": range(20), "kind": list("abcd") * 5})
    items.to_csv("items.csv", index=False)
    join = {"path": "items.csv", "key": "item", "take": ["kind"]}
    data = NEWS | {"joins": [join], "categorical": ["user", "item", "tab", "kind"]}
    ctrflow.run({"name": "explained_news", "data": data, "models": {"main": LOGISTIC}}, "run")
    rows = logs[-30:].reset_index(drop=True)
    assert_follows_the_definition(tmp_path / "run", rows, found := explained("run", rows))
    np.testing.assert_allclose(explained("run", rows.merge(items, "left")), found, atol=1e-6)


@pytest.mark.parametrize("count", [0, 5])
def test_an_export_of_release_1_is_explained_by_its_sample(release_1, capsys, count):
    rows = pd.read_csv(release_1 / "fresh.csv", dtype=str, keep_default_na=False)[:count]
    found = explained(release_1 / "out", rows)
    assert len(found) == count
    assert found.notna().all(axis=None)
    assert found["effect_user"].abs().gt(0).all()
    assert "effects are rough" in capsys.readouterr().err
