from itertools import product

import numpy as np
import pytest

from ctrflow.config import ModelConfig
from ctrflow.training.hyperparameters import Hyperparameters
from support import SHOP, read, shop_logs, write_config
from training_support import assert_same_model, checkpoints, prepare, train, weights


def test_the_published_schedule():
    config = ModelConfig(
        learning_rate=24, warmup_steps=8000, decay_start=48_000, decay_steps=24_000, steps=99_000
    )
    settings = Hyperparameters.resolve(config, rows=1000)
    steps = [4000, 8000, 48_000, 60_000, 72_000, 96_000]
    assert [24 * settings.rate_factor(step) for step in steps] == [12, 24, 24, 6, 0, 0]


@pytest.mark.parametrize(
    ("entry", "columns", "expected"),
    [
        ({}, 3, 0),
        ({}, 17, 34),
        ({}, 39, 100),
        ({"steps": 50}, 39, 25),
        ({"warmup_steps": 0}, 39, 0),
        ({"learning_rate": 0.1}, 39, 100),
        ({"decay_start": 5}, 39, 5),
        ({"architecture": "dlrm"}, 39, 0),
    ],
)
def test_the_default_warm_up(entry, columns, expected):
    assert (
        Hyperparameters.resolve(ModelConfig(**entry), 50_000, columns=columns).warmup_steps
        == expected
    )


RESTATED = [
    *("optimizer", "learning_rate", "table_optimizer", "table_learning_rate", "warmup_steps"),
    *("decay_start", "decay_steps", "batch_size", "steps", "eval_every_steps"),
]


@pytest.mark.parametrize("architecture", ["autofm", "dlrm", "logistic"])
def test_restating_any_default_changes_nothing(architecture):
    for rows, clicks in product([3000, 200_000, 9_000_000], [40, 10_000]):

        def resolved(rows=rows, clicks=clicks, **entry):
            config = ModelConfig(architecture=architecture, **entry)
            return Hyperparameters.resolve(config, rows, columns=20, held_out_clicks=clicks)

        usual = resolved()
        stated = usual.model_dump(include=set(RESTATED))
        stated["epochs"] = usual.steps // -(-rows // usual.batch_size)
        for entry in [stated, *({key: value} for key, value in stated.items())]:
            assert resolved(**entry) == usual, (rows, clicks, entry)


@pytest.mark.parametrize(
    "entry",
    [{"learning_rate": 0.01}, {"table_learning_rate": 1}, {"eval_every_steps": 7}, {"patience": 2}],
)
def test_a_key_of_the_default_model_changes_only_itself(entry):
    usual, changed = (
        Hyperparameters.resolve(ModelConfig(**own), 50_000, columns=20) for own in ({}, entry)
    )
    assert changed.model_dump() == usual.model_dump() | entry


def test_the_default_model_is_the_same_with_its_own_rate_written_out(cli):
    models = {"plain": {}, "restated": {"learning_rate": 0.03, "epochs": 12}}
    models |= {"steady": {"decay_steps": 0}, "narrow": {"embedding_dim": 8, "learning_rate": 0.1}}
    shop_logs(1000).to_csv("train.csv", index=False)
    planned = cli("etl", write_config(data=SHOP, models=models), "--out", "out")
    assert (
        "models.narrow is a dlrm and not the default model, since it sets embedding_dim" in planned
    )
    assert planned.count("is a dlrm") == 1
    assert cli("train", "config.yaml", "--out", "out").count("the rate stays at") == 1
    assert_same_model("restated", "plain")
    last = {n: read(f"out/train/{n}/history.json")["points"][-1]["learning_rate"] for n in models}
    assert (last["steady"], last["narrow"]) == (0.03, 0.1)
    assert last["plain"] < 0.001


def test_the_size_rule():
    config = ModelConfig(embedding_dim="auto")
    assert [config.width_of("t", rows) for rows in (3, 1000, 10_000, 10**8)] == [16, 77, 278, 512]


def test_tables_and_layers_have_their_own_optimizer_and_rate(cli):
    """A first Adam or Adagrad step moves each weight that has a gradient by the whole rate."""
    rates = {"learning_rate": 0.04, "table_learning_rate": 0.4, "warmup_steps": 4}
    saving = {"steps": 1, "checkpoint_at_start": True, "checkpoint_every_steps": 1}
    prepare(m=rates | saving | {"optimizer": "adam", "table_optimizer": "adagrad"})
    assert "warmup_steps is more than the 1 steps" in cli(*train("m"))
    before, after = map(weights, checkpoints("m"))
    moved = {name: np.abs(after[name] - before[name]).max() for name in ("top.0.weight", "user")}
    assert moved == pytest.approx({"top.0.weight": 0.01, "user": 0.1}, rel=1e-3)


@pytest.mark.parametrize(("epochs", "steps", "expected"), [(2, None, 2), (2, 999, 2), (9, 9, 3)])
def test_the_earlier_limit_ends_training(cli, epochs, steps, expected):
    prepare(m={"batch_size": 700, "epochs": epochs, "steps": steps})
    cli(*train("m"))
    summary = read("out/train/m/summary.json")
    rows = read("out/etl/dataset.json")["splits"]["train"]["rows"]
    assert (summary["steps"], summary["rows"]) == (3 * expected, rows * expected)


def test_validation_on_some_batches_and_early_stopping(cli):
    overfitting = {"steps": 5000, "learning_rate": 0.2, "batch_size": 50}
    prepare(m=overfitting | {"eval_every_steps": 10, "eval_batches": 3, "patience": 4})
    assert "stopped early" in cli(*train("m"))
    summary, points = read("out/train/m/summary.json"), read("out/train/m/history.json")["points"]
    curve = {point["step"]: point["valid_auc"] for point in points if "valid_auc" in point}
    assert list(curve) == list(range(10, summary["steps"] + 1, 10))
    assert summary["best_step"] == max(curve, key=curve.get) == summary["steps"] - 40
    assert summary["valid"]["rows"] == 150
    cli("evaluate", "config.yaml", "--out", "out")
    assert read("out/evaluate/m/metrics.json")["valid"]["rows"] > 150
