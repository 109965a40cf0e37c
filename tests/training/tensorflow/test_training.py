"""torch = TensorFlow, in one process and under the TPU's strategy code."""

import signal
from pathlib import Path

import pytest

from support import SHOP, read, shop_logs, write_config
from training_support import (
    MODEL,
    NEEDS_GPU,
    ODD_WIDTHS,
    TENSORFLOW,
    assert_same_model,
    checkpoints,
    prepare,
    running,
    start_workers_with,
    train,
)

TOLERANCE = 1e-5
# Seed 0 brings a ReLU's input within rounding of zero, where the backends part on some CPUs.
SEED = 2
NORMALISED = {"batch_norm": True, "batch_norm_inputs": True, "top_mlp": [16, 8]}
SCHEDULED = {"warmup_steps": 5, "decay_steps": 20}
WITHOUT_NUMBA = "import sys; sys.modules['numba'] = None; open('without_numba', 'w').close()"


def assert_same_as_torch(cli):
    """Evaluation scores the TensorFlow model's weights with torch."""
    for stage in ("train", "evaluate"):
        cli(stage, "config.yaml", "--out", "out")
    assert_same_model("tf", "torch", TOLERANCE)
    evaluated = read("out/evaluate/tf/metrics.json")["valid"]
    del evaluated["baseline"]  # which training does not fit
    assert read("out/train/tf/summary.json")["valid"] == pytest.approx(evaluated, abs=TOLERANCE)


@pytest.mark.parametrize(
    ("model", "way"),
    [
        ({"optimizer": "sgd", "steps": 10, "learning_rate": 0.5}, {}),
        ({"optimizer": "sgd", "steps": 32, **ODD_WIDTHS, **NORMALISED}, {"xla": True}),
        (
            {"interaction": "sum", "table_optimizer": "rowwise_adagrad", "drop_last": True},
            {},
        ),
        ({"optimizer": "adam", "learning_rate": 0.005, **SCHEDULED}, {"tpu": "simulated"}),
        pytest.param({}, {"device": "cuda", "xla": True}, marks=NEEDS_GPU),
    ],
)
def test_the_same_steps_give_torchs_model(cli, model, way):
    """Step 30 is an epoch's short last batch."""
    prepare(seed=SEED, torch=model, tf=model | TENSORFLOW | {"device": "auto"} | way)
    assert_same_as_torch(cli)


def test_tensorflows_own_operations_give_torchs_model_too(cli, monkeypatch):
    """As on a GPU. With Numba and without XLA, both backends call one kernel for these layers."""
    start_workers_with(WITHOUT_NUMBA, monkeypatch)
    model = {"optimizer": "adagrad", "bottom_mlp": [16, 8], "top_mlp": [16, 8], **SCHEDULED}
    prepare(seed=SEED, torch=model, tf=model | TENSORFLOW)
    assert_same_as_torch(cli)
    assert Path("without_numba").exists()


def test_a_regression_without_tables_and_a_last_batch_with_fewer_rows_than_replicas(cli):
    shop_logs(11).to_csv("train.csv", index=False)
    data = SHOP | {"valid": "train.csv", "label": {"column": "p", "task": "regression"}}
    model = MODEL | {"batch_size": 5, "epochs": 2, "device": "auto", "optimizer": "sgd"}
    models = {"torch": model, "tf": model | TENSORFLOW | {"tpu": "simulated"}}
    cli("etl", write_config(data=data | {"categorical": []}, models=models), "--out", "out")
    assert_same_as_torch(cli)
    assert read("out/train/tf/summary.json")["rows"] == 22


@pytest.mark.integration
def test_a_run_that_is_killed_and_then_stopped_ends_with_the_same_model(cli):
    model = TENSORFLOW | {"steps": 1500, "eval_every_steps": 400, "batch_size": 16}
    model |= {"dropout": 0.2, "batch_norm": True, "optimizer": "adam", "learning_rate": None}
    model |= {"precision": "bf16", "report_every_steps": 100}
    prepare(unbroken=model, broken=model | {"checkpoint_every_steps": 130})
    cli(*train("unbroken"))
    with running(*train("broken"), until="checkpoint at step 130 ") as process:
        process.kill()
    with running(
        *train("broken", "checkpoint_every_steps=null"), until="step 500: loss"
    ) as process:
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    step = int(checkpoints("broken")[-1].name.split("-")[1])
    assert 500 <= step < 1500
    assert f"resuming at step {step:,}" in cli(*train("broken"))
    assert_same_model("broken", "unbroken")
    assert read("out/train/broken/summary.json")["valid"]["auc"] > 0.65
