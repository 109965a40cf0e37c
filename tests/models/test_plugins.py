"""A user's own architecture: a plain torch module, or a `Network`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from ctrflow.models.architectures import autofm
from support import ROOT, SHOP, shop_logs, write_config
from training_support import assert_near_the_best_auc, assert_same_model, prepare, weights

PLUGIN = """
import torch
from torch import nn

class Tower(nn.Module):
    def __init__(self, dense, widths, hidden):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(dense + sum(widths), hidden), nn.Tanh(), nn.Linear(hidden, 1)
        )

    def forward(self, dense, vectors):
        return self.layers(torch.cat([dense, vectors], dim=1))
"""
MANUAL = (ROOT / "docs/how-to/extending.md").read_text()
TWO_TOWERS = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_a_users_class_trains_exports_and_trains_again_after_an_edit(cli):
    Path("project").mkdir()
    Path("project/mine.py").write_text(PLUGIN)
    (logs := shop_logs(20_000)).to_csv("project/train.csv", index=False)
    model = {"architecture": "mine.py:Tower", "options": {"hidden": 12}, "embedding_dim": 4}
    config = write_config("project/config.yaml", data=SHOP, models={"m": model})
    assert_near_the_best_auc(logs, ctrflow.run(config, "out"))
    assert weights("out/train/m/model")["layers.0.weight"].shape == (12, 9)
    assert "up to date" in cli("train", config, "--out", "out")
    Path("project/mine.py").write_text(PLUGIN.replace("Tanh", "Softsign"))
    assert "up to date" not in cli("train", config, "--out", "out")


@pytest.mark.parametrize(
    ("architecture", "options", "expected"),
    [
        ("nowhere:Tower", {}, "No module named 'nowhere'"),
        ("gone.py:Tower", {}, "gone.py"),
        ("mine.py:Towr", {}, "no torch.nn.Module called Towr"),
        ("mine.py:Tower", {"hidden": 2, "depth": 3}, "unexpected keyword argument 'depth'"),
    ],
)
def test_a_class_that_cannot_be_built_is_named_before_the_etl(cli, architecture, options, expected):
    Path("mine.py").write_text(PLUGIN)
    shop_logs(100).to_csv("train.csv", index=False)
    models = {"m": {"architecture": architecture, "options": options}}
    assert expected in cli("run", write_config(data=SHOP, models=models), "--out", "out", status=2)
    assert not Path("out/etl").exists()


def run_two_towers(cli, source=TWO_TOWERS, status=0, **model):
    Path("towers.py").write_text(source)
    (logs := shop_logs(4000)).to_csv("train.csv", index=False)
    models = {"m": {"architecture": "towers.py:TwoTowers", "options": {"hidden": 6}} | model}
    return logs, cli("run", write_config(data=SHOP, models=models), "--out", "out", status=status)


def test_the_manuals_network_takes_its_features_by_name_and_is_served(cli):
    logs, _ = run_two_towers(cli, epochs=3)
    w, rows = weights("out/train/m/model"), pd.read_parquet("out/etl/valid")
    inputs = {"user": w["user"][rows["user"]], "item": np.c_[w["item"][rows["item"]], rows.price]}
    user, item = (
        np.tanh(x @ w[f"{n}_tower.weight"].T + w[f"{n}_tower.bias"]) for n, x in inputs.items()
    )
    logits = (user * item) @ w["output.weight"][0] + w["output.bias"]
    served = ctrflow.load_model("out").predict(logs.loc[rows["__row__"]])
    np.testing.assert_allclose(served, 1 / (1 + np.exp(-logits)), atol=1e-5)
    assert w["user_tower.weight"].shape == (6, 16)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hiden": 6}, "models.m.options: unknown key hiden. Did you mean hidden?\n"),
        ({"hidden": 0}, "models.m.options.hidden: Input should be greater than 0"),
    ],
)
def test_a_networks_settings_are_checked_before_the_etl(cli, options, expected):
    assert expected in run_two_towers(cli, status=2, options=options)[1]
    assert not Path("out/etl").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('features["user"]', 'features["usr"]', r"towers.py, line \d+: .*usr.*user"),
        ("self.output(user * item)", "user * item", r"returns \[3, 6\] for 3 rows"),
        ("self.output(user * item)", '{"z": user[:, 0]}', "none for the task y"),
    ],
)
def test_a_networks_mistake_is_named(cli, old, new, expected):
    assert re.search(expected, run_two_towers(cli, TWO_TOWERS.replace(old, new), status=2)[1])


def with_method(header, body):
    return f"{TWO_TOWERS}\n    def {header}:\n        {body}\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (with_method("initialize(self, start)", "pass"), "spelt initialise"),
        (with_method("initialise(self, start)", "1 / 0"), r"line \d+: ZeroDivisionError"),
        (with_method("rate_factors(self)", "return {'output.weight': 2}"), "Key it by a parameter"),
        (with_method("penalty(self, features, stats)", "pass"), "a penalty of NoneType"),
        (with_method("penalty(self, f, stats)", "return f.vectors"), r"a penalty of \[3, 32\]"),
        (TWO_TOWERS.replace("adagrad", "Adagrad"), "keys among sgd, adagrad"),
        (TWO_TOWERS.replace("table_rates", "table_rate"), r"line \d+: TypeError.*table_rate"),
        (TWO_TOWERS.replace("settings_class =", "other ="), "has no settings_class"),
        (
            TWO_TOWERS.replace("user * item)", "user * item if user.sum() > 0 else user * -item)"),
            r"line \d+: .*\nThe architecture cannot be exported",
        ),
    ],
    ids=range(9),
)
def test_a_mistake_in_a_declaration_or_a_hook_is_named(cli, source, expected):
    assert re.search(expected, run_two_towers(cli, source, status=2, steps=2)[1])


def test_the_default_model_trains_the_same_as_a_plugin(cli):
    """So a plug-in has its tables, training defaults, first weights, penalty and other hooks."""
    shutil.copy(autofm.__file__, "copy.py")
    unset = dict.fromkeys(["bottom_mlp", "learning_rate", "batch_size"])
    plugin = unset | {"architecture": "copy.py:AutoFM", "top_mlp": [256, 128]}
    plugin["options"] = {"top_mlp": [16]}
    prepare(built_in=unset | {"architecture": "autofm"}, plugin=plugin, two=plugin | {"workers": 2})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("plugin", "built_in")
    assert_same_model("two", "built_in", 1e-4)


@pytest.mark.parametrize(
    ("old", "new"),
    [("squares)[:, :-1] / 2", "squares)[:, :-1] / 3"), ("(own / counts)", "(own / counts.sqrt())")],
)
def test_an_edited_copy_of_the_default_does_not_train_by_the_originals_kernel(old, new):
    source = Path(autofm.__file__).read_text()
    Path("copy.py").write_text(source.replace(old, new))
    shop_logs(500).to_csv("train.csv", index=False)
    config = write_config(data=SHOP, models={"m": {"architecture": "copy.py:AutoFM"}})
    with pytest.raises(ctrflow.UserError, match=r"fused_objective.*have it return None"):
        ctrflow.run(config, "out")
