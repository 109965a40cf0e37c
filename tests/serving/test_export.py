"""served = offline, for every kind of feature, with the export's default form."""

import json
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctrflow
from ctrflow.serving import onnx_model
from ctrflow.transform.verification import checksums_file
from support import ODD_NAME, raw_request, run_etl_stage, write_every_feature

NUMPY_ONLY = """
import pickle, sys
from pathlib import Path

class OnlyNumpy:
    def find_spec(self, name, path=None, target=None):
        if name.split(".")[0] not in {"numpy", "ctrflow_transform", *sys.stdlib_module_names}:
            raise ImportError(name)

sys.meta_path.insert(0, OnlyNumpy())
sys.path.insert(0, sys.argv[1])
from ctrflow_transform.request import RequestTransform
transform = RequestTransform(Path(sys.argv[1], "transform"))
pickle.dump(transform(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every")
    ctrflow.run(write_every_feature(folder), folder / "out")
    return folder


@pytest.fixture
def fresh_scores(cli, project):
    cli("predict", project / "out", project / "fresh.csv", "-o", "fresh_scores.csv")
    return pd.read_csv("fresh_scores.csv")["score"].to_numpy()


@pytest.fixture
def copy(project):
    """A finished run to damage, whose next step is the export."""
    shutil.copytree(project / "out", "out")
    shutil.rmtree("out/export")
    return ["export", "out/config.yaml", "--out", "out"]


def test_predict_gives_evaluations_scores(cli, project):
    cli("predict", project / "out", project / "train.csv", "-o", "scores.parquet")
    evaluated = pd.read_parquet(project / "out/evaluate/main/valid_scores.parquet")
    scores = pd.read_parquet("scores.parquet")["score"]
    assert len(scores) == 3000
    np.testing.assert_allclose(scores[evaluated["__row__"]], evaluated["score"], atol=1e-6)


def test_a_moved_export_scores_requests_with_numpy_and_onnxruntime(project, fresh_scores):
    shutil.copytree(project / "out/export/model_repository", "moved")
    request = pickle.dumps(raw_request(project / "fresh.csv", ["price", "score"]))
    command = [sys.executable, "-c", NUMPY_ONLY, "moved/every_transform/1"]
    tensors = pickle.loads(subprocess.run(command, input=request, stdout=subprocess.PIPE).stdout)
    session = onnxruntime.InferenceSession("moved/every_model/1/model.onnx")
    np.testing.assert_allclose(session.run(None, tensors)[0][:, 0], fresh_scores, atol=1e-6)
    first = {name: values[:1] for name, values in tensors.items()}
    assert session.run(None, first)[0][0, 0] == pytest.approx(fresh_scores[0], abs=1e-6)
    assert len(set(fresh_scores)) > 190


def test_the_onnx_file_suits_older_servers_and_names_no_path(project):
    path = project / "out/export/model_repository/every_model/1/model.onnx"
    model = onnx.load(path)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [18])
    assert b"site-packages" not in path.read_bytes()


def test_large_tables_go_to_external_data(cli, copy, monkeypatch, project, fresh_scores):
    monkeypatch.setattr(onnx_model, "LARGEST_INLINE_BYTES", 0)
    cli(*copy)
    folder = Path("out/export/model_repository/every_model/1/model.onnx")
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "tables_4.bin"]
    cli("predict", "out/export/model_repository", project / "fresh.csv", "-o", "again.csv")
    np.testing.assert_allclose(pd.read_csv("again.csv")["score"], fresh_scores, atol=1e-6)


def replace_in_the_models_transform(old, new):
    """With the checksums taken anew, as if the file had been written so."""
    folder = Path("out/train/main/model/transform")
    spec, checksums = folder / "transform.json", folder / "checksums.json"
    spec.write_text(spec.read_text().replace(old, new))
    checksums.unlink()
    checksums.write_text(json.dumps(checksums_file(folder), indent=2) + "\n")


def test_an_export_that_scores_differently_is_discarded(cli, copy):
    replace_in_the_models_transform('"log": true', '"log":false')
    assert "encodes column price of validation row" in cli(*copy, status=1)
    assert not Path("out/export").exists()


def test_weights_never_meet_another_transform(cli, copy):
    spec = json.loads(Path("out/train/main/model/transform/transform.json").read_text())
    replace_in_the_models_transform(spec["fingerprint"], "0" * 32)
    assert "not the one that its weights were trained on" in cli(*copy, status=1)


@pytest.mark.parametrize(
    "file", ["every/1/ctrflow.json", "every_transform/1/transform/transform.json"]
)
def test_a_newer_format_is_refused(project, file):
    shutil.copytree(project / "out/export/model_repository", "newer")
    path = Path("newer", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(ctrflow.UserError, match=r"version 99.*Upgrade ctrflow"):
        ctrflow.load_model("newer")


def test_frames_of_any_kind_score_alike(project, fresh_scores):
    frame = pd.read_csv(project / "fresh.csv", keep_default_na=False, na_values=[""])
    assert frame["last_item"].dtype == float, "pandas turns ids with a null into floats"
    table, model = pa.table(frame), ctrflow.load_model(project / "out")
    as_lists = frame.assign(tags=frame["tags"].str.split("|"))
    for rows in (
        frame,
        as_lists,
        table,
        pl.from_arrow(table),
        table.to_pydict(),
        table.to_pylist(),
    ):
        np.testing.assert_allclose(model.predict(rows), fresh_scores, atol=1e-6)
    assert len(model.predict(frame.head(0))) == 0
    with pytest.raises(ctrflow.UserError, match="has no column price"):
        model.predict(frame.drop(columns="price"))
    with pytest.raises(ctrflow.UserError, match='row 1: column item holds "x"'):
        model.predict(frame.assign(item="x"))


def test_ids_in_another_spelling_are_warned_of(project, capsys):
    frame = pd.read_csv(project / "fresh.csv", dtype=str)
    ctrflow.load_model(project / "out").predict(frame.assign(last_item="00" + frame["last_item"]))
    assert "of column last_item is unknown to the model" in capsys.readouterr().err
    ctrflow.load_model(project / "out").predict(frame.assign(price=None))
    assert "100% of column price is missing" in capsys.readouterr().err


def test_predict_reads_other_formats_and_loses_nothing_on_an_error(cli, project, fresh_scores):
    frame = pd.read_csv(project / "fresh.csv", dtype=str, keep_default_na=False)
    pq.write_table(pa.table(frame), "rows.parquet")
    cli("predict", "models:/every@champion", "rows.parquet", "-o", "scores.csv")
    np.testing.assert_allclose(pd.read_csv("scores.csv")["score"], fresh_scores, atol=1e-6)
    before = Path("scores.csv").read_bytes()
    frame.loc[150, "price"] = "cheap"
    frame.to_csv("bad.csv", index=False)
    run = ["predict", project / "out"]
    assert "bad.csv, line 152: column price" in cli(*run, "bad.csv", "-o", "scores.csv", status=2)
    assert Path("scores.csv").read_bytes() == before
    assert "is one of the inputs" in cli(*run, "bad.csv", "-o", "bad.csv", status=2)
    cli(*run, "bad.csv", "-o", "scores.csv", "--set", "data.missing=[cheap, '?']")
    assert "not in the registry" in cli(
        "predict", "models:/none@champion", "x", "-o", "s.csv", status=2
    )
    assert "holds no exported model" in cli("predict", ".", "bad.csv", "-o", "s.csv", status=2)


def test_predict_carries_columns_as_they_were_written(cli, project, fresh_scores):
    frame = pd.read_csv(project / "fresh.csv", dtype=str, keep_default_na=False)
    frame["id, full"] = [f"{2**63 + row:025}" for row in range(len(frame))]
    frame["price"] = frame["price"].replace("", "?")
    Path("in").mkdir()
    frame[:70].to_csv("in/a.csv", index=False)
    frame[70:].to_json("in/b.jsonl", orient="records", lines=True)
    names = ["id, full", "price", "item", ODD_NAME]
    run = ["predict", project / "out"]
    cli(*run, "in", "-o", "kept.csv", *(f"--keep={name}" for name in names))
    kept = pd.read_csv("kept.csv", dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(kept.drop(columns="score"), frame[names])
    np.testing.assert_allclose(kept["score"].astype(float), fresh_scores, atol=1e-6)

    pq.write_table(pa.table(frame.assign(n=np.arange(200, dtype=np.int16))), "typed.parquet")
    cli(*run, "typed.parquet", "-o", "kept.parquet", "--keep", "n")
    assert pq.read_table("kept.parquet")["n"].equals(pq.read_table("typed.parquet")["n"])
    assert "Did you mean user?" in cli(*run, "in", "-o", "x.csv", "--keep=usr", status=2)
    cli(*run, "typed.parquet", "-o", "both.csv", "--keep=score", "--keep=n")
    assert list(pd.read_csv("both.csv").columns) == ["score", "n", "__score__"]


def test_the_export_outlives_its_run_and_says_how_to_query_it(cli, copy, project, fresh_scores):
    assert "--data-binary @out/export/model_repository/every/1/sample_request.json" in cli(*copy)
    shutil.move("out/export/model_repository", "moved")
    shutil.rmtree("out")
    model = ctrflow.load_model("moved")
    frame = pd.read_csv(project / "fresh.csv", dtype=str, keep_default_na=False)
    np.testing.assert_allclose(model.predict(frame), fresh_scores, atol=1e-6)
    sample = json.loads(Path("moved/every/1/sample_request.json").read_text())["inputs"]
    due = json.loads(Path("moved/every/1/ctrflow.json").read_text())["sample_scores"]
    assert model.predict({t["name"]: t["data"] for t in sample}) == pytest.approx(due, abs=1e-6)


WITHOUT_FRAMEWORKS = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "tensorflow", "ctrflow"]))
import mlflow, pandas as pd

model = mlflow.pyfunc.load_model("models:/every@champion")
as_text = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
as_guessed = pd.read_csv(sys.argv[1], keep_default_na=False, na_values=[""])
as_lists = as_guessed.assign(tags=as_guessed["tags"].str.split("|"))
scores = [model.predict(frame).tolist() for frame in (as_text, as_guessed, as_lists)]
names = model.metadata.signature.inputs.input_names()
print(json.dumps([scores, names, len(model.predict(model.input_example))]))
"""


def test_the_registered_model_takes_raw_rows_without_ctrflow_or_torch(
    project, fresh_scores, home, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS, project / "fresh.csv"]
    scores, names, examples = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(scores, [fresh_scores] * 3, atol=1e-6)
    assert set(names) == set(pd.read_csv(project / "fresh.csv").columns)
    assert examples == 8


@pytest.mark.parametrize("rows", [1, 100, 3000])
def test_a_request_of_any_size_gets_the_ids_of_the_vocabulary(rows):
    from ctrflow.transform.request import RequestTransform

    names = [f"{'é' * (number % 9)}{number}" for number in range(6000)]
    known = {"few": sorted(names[:1000]), "many": sorted(names[1000:])}
    pd.DataFrame({"y": 0, "few": known["few"] * 5, "many": known["many"]}).to_csv(
        "train.csv", index=False
    )
    encoded = run_etl_stage(categorical=list(known), valid="train.csv")
    asked = np.random.default_rng(rows).choice([*names, *[""] * 100], (rows, 2))
    request = {name: np.char.encode(asked[:, [at]]).astype(object) for at, name in enumerate(known)}
    ids = RequestTransform(encoded.folder / "transform")(request)["ids"]
    for at, values in enumerate(known.values()):
        expected = {"": 1} | {value: 3 + place for place, value in enumerate(values)}
        assert ids[:, at].tolist() == [expected.get(value, 2) for value in asked[:, at]]


def test_a_million_values_are_mapped_once_and_cost_a_request_no_memory(tmp_path):
    from ctrflow.transform.request import RequestTransform

    def peak(values):
        pd.DataFrame({"y": 0, "id": np.arange(values)}).to_csv("train.csv", index=False)
        encoded = run_etl_stage(categorical=["id"], split={"valid": 1e-9})
        tracemalloc.start()
        transform = RequestTransform(encoded.folder / "transform")
        shutil.rmtree(encoded.folder)
        ids = transform({"id": np.array([[b"0"], [b"1"], [b"new"]], object)})["ids"]
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert ids[:, 0].tolist() == [3, 4, 2]
        return allocated

    assert peak(1_000_000) < peak(10) + 50_000
