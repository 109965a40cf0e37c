"""Which features count as label leaks. `release/test_promotion.py` follows one through the gate."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from support import write_config


@pytest.fixture
def leaks(cli):
    """The features that the ETL warns of."""

    def named(logs=None, etl=None, accepted=(), **data):
        if logs is not None:
            logs.to_parquet("train.parquet")
        data = {"train": "train.parquet", "label": "y", "split": {"valid": 0.3}} | data
        promotion = {"accepted_features": list(accepted)}
        config = write_config(name="leaks", data=data, etl=etl, promotion=promotion)
        output = cli("etl", config, "--out", "out")
        return set(re.findall(r"warning: The feature (\S+) alone", output))

    return named


@pytest.mark.parametrize(
    ("intercept", "more"),
    [(0, {}), (-9, {}), (-9, {"downsample": {"keep_negatives": 0.1}})],
    ids=["balanced", "rare", "downsampled"],
)
def test_each_kind_of_leak_is_named_and_no_strong_honest_feature(leaks, intercept, more):
    random, rows = np.random.default_rng(0), 40_000
    pctr = random.normal(0, 3, rows)
    y = random.logistic(size=rows) < intercept + pctr
    pctr += random.normal(0, 1 if intercept else 0, rows)
    assert roc_auc_score(y, pctr) > 0.91
    tags = random.choice(["a", "b|c", "c|d|a"], rows)
    logs = pd.DataFrame(
        {
            "y": y,
            "pctr": pctr,
            "app": pctr.round().astype(int),
            "request": np.arange(rows) // 2,
            "tags": tags,
            "dwell": np.where(y, random.lognormal(size=rows), np.nan),
            "nearer": -5.0 * y + random.normal(size=rows),
            "bought": y & (random.random(rows) < 0.7),
            "clicked_at": np.where(y, np.arange(rows).astype(str), ""),
            "events": np.where(y, np.char.add(tags, "|click"), tags),
        }
    )
    roles = {
        "dense": ["pctr", "dwell", "nearer"],
        "categorical": ["app", "request", "bought", "clicked_at"],
        "multi_valued": {"tags": "|", "events": "|"},
        "crosses": {"app_bought": ["app", "bought"]},
    }
    found = leaks(logs, {"dense": {"bins": 8}}, **roles, **more)
    assert found == {"dwell", "nearer", "bought", "clicked_at", "events"}


def test_the_training_rows_tell_where_validation_holds_few_clicks(leaks):
    y, noise = np.arange(12_000) % 170 == 0, np.random.default_rng(0).normal(size=12_000)
    logs = pd.DataFrame({"y": y, "dwell": y * np.exp(noise), "price": noise})
    assert leaks(logs, dense=["dwell", "price"], split={"valid": 0.02}) == {"dwell"}


def test_accepting_a_time_column_covers_its_features(leaks):
    y = np.random.default_rng(0).random(2000) < 0.3
    logs, time = pd.DataFrame({"y": y, "t": 3600 * y}), {"column": "t", "format": "unix"}
    roles = {"time": time, "split": {"by": "random", "valid": 0.3}}
    assert leaks(logs, **roles) == {"t_hour"}
    assert leaks(accepted=["t"], **roles) == set()


def test_a_number_leaks_through_a_copy_in_another_unit(leaks):
    random = np.random.default_rng(0)
    length = random.lognormal(3, 2, 5000)
    seconds = length * random.lognormal(0, 1, 5000)
    logs = pd.DataFrame({"y": seconds, "length": length, "ms": (1000 * seconds).round()})
    label = {"column": "y", "task": "regression"}
    assert leaks(logs, label=label, dense=["length", "ms"]) == {"ms"}


def test_kuairands_outcomes_are_named(leaks, real_data):
    roles = {"dense": ["play_time_ms", "duration_ms"]}
    roles["categorical"] = ["user_id", "video_id", "tab", "long_view"]
    found = leaks(train=str(real_data / "kuairand/logs"), label="is_click", **roles)
    assert found == {"play_time_ms", "long_view"}
