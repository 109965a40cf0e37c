"""Id dropout: the unknown id is trained as often as later rows have it."""

import numpy as np
import pandas as pd
import pytest

from support import SHOP, read, shop_logs, write_config
from training_support import assert_same_model

ALONE = {"target_statistics": False, "epochs": 3}


def run(cli, data, model):
    models = {"on": model | {"id_dropout": True}, "off": model | {"id_dropout": False}}
    for stage in ("etl", "train", "evaluate"):
        cli(stage, write_config(data=data, models=models), "--out", "out")


@pytest.mark.parametrize("model", [{}, {"architecture": "dlrm", "backend": "tensorflow"}])
def test_new_items_are_not_taken_for_the_rare_ones_that_nobody_clicks(model, cli):
    logs = shop_logs(9000)
    logs["item"] += 100 * (logs.index >= 7000)
    is_rare = (logs.index % 25 == 0) & (logs.index < 7000)
    logs.loc[is_rare, "item"], logs.loc[is_rare, "y"] = 1000 + np.flatnonzero(is_rare), 0
    logs[:7000].to_csv("train.csv", index=False)
    logs[7000:].to_csv("valid.csv", index=False)
    run(cli, SHOP | {"valid": "valid.csv"}, ALONE | model)
    on, off = (read(f"out/evaluate/{name}/metrics.json")["valid"] for name in ("on", "off"))
    assert 0.85 < on["calibration"] < 1.1
    assert off["calibration"] < 0.7


def test_a_random_split_has_none_however_rare_its_ids(cli):
    logs = shop_logs(6000).assign(item=np.random.default_rng(0).zipf(1.2, 6000))
    logs.to_csv("train.csv", index=False)
    run(cli, SHOP, ALONE | {"epochs": 1})
    assert (pd.read_parquet("out/etl/valid")["item"] == 2).mean() > 0.1
    assert_same_model("on", "off")
