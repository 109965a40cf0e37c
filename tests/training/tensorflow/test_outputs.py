"""The SavedModel and the tables as `.npz`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctrflow import storage
from support import read
from training_support import TAGGED, TENSORFLOW, prepare, train, weights


def plain_tensorflows_scores(folder):
    rows = pd.read_parquet("out/etl/valid")
    inputs = {"dense": rows[TAGGED["dense"]], "ids": rows[TAGGED["categorical"]].astype("int64")}
    for at, name in enumerate(TAGGED["multi_valued"]):
        inputs[f"bag_{at}"] = [[*ids, *[-1] * (5 - len(ids))] for ids in rows[name]]
    np.savez("inputs.npz", **inputs)
    script = Path(__file__).with_name("score_saved_model.py")
    subprocess.run([sys.executable, script, folder, "inputs.npz", "scores.npy"], check=True)
    return np.load("scores.npy")


@pytest.mark.parametrize(
    "model", [TENSORFLOW, {"batch_norm": True, "embedding_dims": {"day": 3}, "pooling": "sum"}]
)
def test_plain_tensorflow_gives_evaluations_scores_for_either_backends_weights(cli, model):
    prepare(m=model | {"saved_model": "published"})
    for stage in ("train", "evaluate"):
        cli(stage, "config.yaml", "--out", "out")
    expected = pd.read_parquet("out/evaluate/m/valid_scores.parquet")["score"]
    np.testing.assert_allclose(plain_tensorflows_scores("published"), expected, atol=1e-5)
    assert expected.std() > 0.05


def test_a_copy_goes_to_any_file_system_and_replaces_only_its_own_files(cli):
    target = storage.locate("memory://bucket/model")
    prepare(m={"saved_model": str(target)})
    cli(*train("m"))
    assert "is also in" not in cli(*train("m"))
    (target / "notes.txt").write_text("mine")
    cli(*train("m", "steps=5"))
    for name in storage.files_under(local := storage.locate("out/convert/m/saved_model")):
        assert (target / name).read_bytes() == (local / name).read_bytes()
    assert (target / "notes.txt").read_text() == "mine"
    assert "did not write" in cli(*train("m", "saved_model=."), status=2)


def test_tables_are_written_in_order_without_training_again(cli):
    prepare(m={"embedding_dims": {"day": 3}})
    cli(*train("m"))
    assert "train m: up to date" in cli(*train("m", "tables_npz=true"))
    names = read("out/etl/dataset.json")["features"]["tables"]
    stored, expected = np.load("out/convert/m/tables.npz"), weights("out/train/m/model")
    assert list(stored) == ["arr_0", "arr_1", "arr_2", "arr_3"]
    for values, name in zip(stored.values(), names, strict=True):
        np.testing.assert_array_equal(values, expected[name])
