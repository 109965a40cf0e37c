"""However it is trained, a model of tasks, sequences, vectors and position is the same."""

import pandas as pd
import pytest

import signals
from support import read, stage, write_config
from training_support import NEEDS_GPU, TENSORFLOW, assert_same_model, running, train

TOLERANCE = 1e-5
STEPS = {"architecture": "autofm", "top_mlp": [16, 8], "device": "cpu"}
STEPS |= {"batch_size": 61, "steps": 12, "eval_every_steps": 12}
# Adagrad's first step on a weight has one size for any gradient, even one of rounding errors.
PLAIN = {"optimizer": "sgd", "learning_rate": 0.05, "table_learning_rate": 0.5}


def prepare(data=signals.ALL_FOUR, **models):
    signals.all_four(2000).to_parquet("train.parquet")
    models = {name: STEPS | own for name, own in models.items()}
    stage("etl", write_config(data=data, models=models), "--out", "out")


@pytest.mark.parametrize(
    ("model", "tables"),
    [
        ({}, {"item": "row_wise", "user": "table_wise"}),
        ({"architecture": "bst"}, {"item": "column_wise", "user": "replicated"}),
    ],
)
def test_two_ranks_give_one_ranks_model(cli, model, tables):
    prepare(one=model | PLAIN, two=model | PLAIN | {"workers": 2, "sharding": {"tables": tables}})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("two", "one", TOLERANCE)


@pytest.mark.parametrize("model", [{"offload": "disk"}, {"offload": "host", "architecture": "din"}])
def test_offloaded_tables_give_the_resident_model(cli, model):
    prepare(offloaded=model, resident=model | {"offload": "none"})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("offloaded", "resident", TOLERANCE)


def test_a_killed_run_ends_with_the_same_model(cli):
    model = {"steps": 300, "eval_every_steps": 70}
    prepare(unbroken=model, killed=model | {"checkpoint_every_steps": 50})
    cli(*train("unbroken"))
    with running(*train("killed"), until="checkpoint at step 100 ") as process:
        process.kill()
    cli(*train("killed"))
    assert read("out/train/killed/summary.json")["resumed_from_step"] >= 100
    assert_same_model("killed", "unbroken")


def test_tensorflow_gives_torchs_model_of_vectors_and_pooled_sequences(cli):
    model = PLAIN | {"architecture": "dlrm", "embedding_dim": 8, "bottom_mlp": [8]}
    prepare(signals.LISTS, torch=model, tf=model | TENSORFLOW | {"saved_model": "published"})
    cli("train", "config.yaml", "--out", "out")
    assert_same_model("tf", "torch", TOLERANCE)


@pytest.mark.parametrize(
    "architecture", [pytest.param(own, marks=NEEDS_GPU) for own in ("autofm", "ple", "din", "bst")]
)
def test_a_gpu_gives_the_cpus_scores(cli, architecture):
    model = PLAIN | {"architecture": architecture}
    prepare(cpu=model, gpu=model | {"device": "cuda"})
    for name in ("train", "evaluate"):
        cli(name, "config.yaml", "--out", "out")
    scores = (pd.read_parquet(f"out/evaluate/{own}/valid_scores.parquet") for own in ("cpu", "gpu"))
    pd.testing.assert_frame_equal(*scores, rtol=1e-3)
