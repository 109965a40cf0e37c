"""What a release stored opens in today's code. The answers are what that release computed."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from compatibility.command import command
from compatibility.releases import RELEASES, each_release, of_each_release
from compatibility.state import State
from support import read

FROZEN = "every/config.yaml --out every"
FRESH = "../inputs/fresh.csv"
NEXT_DAY = "2026-03-06"


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    folders = {release: tmp_path_factory.mktemp(str(release)) for release in RELEASES}
    for release, work in folders.items():
        release.run("store", work, CTRFLOW_HOME=str(work / "state/home"))
    return {release: State(work) for release, work in folders.items()}


@pytest.fixture
def state(states, release, monkeypatch):
    state = states[release]
    monkeypatch.setenv("CTRFLOW_HOME", str(state.folder / "home"))
    monkeypatch.chdir(state.folder)
    return state


@pytest.fixture
def promoted(state):
    state.go_to("promoted")


@pytest.fixture
def registry(state):
    from mlflow import MlflowClient

    uri = f"sqlite:///{state.folder}/home/mlflow.db"
    return MlflowClient(uri, uri)


@pytest.fixture
def succeeded(state):
    """Today's code has run a new model in the folder `next`, against the release's champion."""
    if not (moment := state.moments / "succeeded").exists():
        state.go_to("promoted")
        model = "{new: {architecture: logistic, steps: 20}}"
        command(f"run ../inputs/every.yaml --out next --set 'models={model}'")
        shutil.copytree(state.folder, moment)
    state.go_to("succeeded")


def one_of_each_kind(release):
    """An export takes seconds, so one model stands for its architecture and backend."""
    first = {}
    for name, model in release.read("models").items():
        first.setdefault((model.get("architecture"), model.get("backend")), name)
    return list(first.values())


def with_checkpoints(release):
    models = release.read("models")
    return [name for name in models if "checkpoint_every_steps" in models[name]]


def rows(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def scores(path):
    table = pd.read_parquet(path)
    return table["__score__" if "__score__" in table else "score"].to_numpy()


def assert_close(actual, due, tolerance=1e-5):
    assert np.ptp(due) > 100 * tolerance, "equal scores would hide a mix-up"
    np.testing.assert_allclose(actual, due, rtol=0, atol=tolerance)


def assert_same_scores(state, path, tolerance=1e-5):
    assert_close(scores(path), scores(state.answer(path)), tolerance)


def made_at(folder, stage=""):
    """A stage that is made again writes its manifest again."""
    found = {path: path.stat().st_mtime_ns for path in Path(folder, stage).rglob("manifest.json")}
    assert found
    return found


def champion(registry, name):
    return int(registry.get_model_version_by_alias(name, "champion").version)


def ensemble(repository):
    """The inputs and outputs that it serves, and its steps' versions."""
    config = Path(repository, "every/config.pbtxt").read_text()
    tensors = re.findall(r"^(?:in|out)put .*", config, re.MULTILINE)
    assert tensors
    return tensors, re.findall(r"model_version: (\d+)", config)


@each_release
@pytest.mark.parametrize(
    ("name", "out", "overrides"),
    [
        ("every", "every", {}),
        ("regression", "regression", {}),
        ("daily", "2026-03-05", {"daily.date": "2026-03-05"}),
    ],
    ids=["every", "regression", "daily"],
)
def test_a_rerun_finds_every_stage_current(
    release, state, registry, promoted, name, out, overrides
):
    def versions():
        return sorted(v.version for v in registry.search_model_versions(f"name = '{name}'"))

    made, registered = made_at(out), versions()
    result = ctrflow.run(f"../inputs/{name}.yaml", out=out, overrides=overrides)
    command(f"run {out}/config.yaml --out {out}")
    assert made_at(out) == made
    assert versions() == registered
    due = read(state.answer(f"{out}.json"))
    assert list(due) == release.read("interface")["run_result"]
    assert {field: getattr(result, field) for field in due} == due


@each_release
def test_single_stages_finish_a_half_finished_folder(state, registry):
    state.go_to("next_day")
    made, run = made_at(NEXT_DAY), read(f"{NEXT_DAY}/plan.json")["mlflow_run_id"]
    for stage in ("etl", "train", "evaluate", "select", "export", "promote"):
        command(f"{stage} {NEXT_DAY}/config.yaml --out {NEXT_DAY}")
    assert made.items() < made_at(NEXT_DAY).items()
    assert champion(registry, "daily") == 3
    assert registry.get_run(run).info.status == "FINISHED"
    assert_close(
        ctrflow.load_model("models:/daily@champion").predict(rows("../inputs/logs/2026-03-05.csv")),
        scores(state.answer(f"{NEXT_DAY}/evaluate/default/valid_scores.parquet")),
    )


@each_release
def test_encoded_data_trains_to_the_same_model(state):
    state.go_to("encoded")
    made = made_at("every", "etl")
    for stage in ("etl {}", "train {} --model dlrm", "evaluate {} --model dlrm"):
        command(stage.format(FROZEN))
    assert made_at("every", "etl") == made
    assert_same_scores(state, "every/evaluate/dlrm/valid_scores.parquet", 1e-4)


@of_each_release(with_checkpoints)
def test_a_checkpoint_is_resumed_to_the_unbroken_runs_model(release, state, case):
    # As after a kill: the checkpoints are there, and nothing else of the training.
    state.go_to("encoded")
    folder = f"every/train/{case}"
    shutil.copytree(state.answer(f"{folder}/checkpoints"), f"{folder}/checkpoints")
    command(f"train ../inputs/every.yaml --out every --model {case}")
    command(f"evaluate {FROZEN} --model {case}")
    ours, theirs = read(f"{folder}/summary.json"), read(state.answer(f"{folder}/summary.json"))
    assert ours["resumed_from_step"] == release.read("models")[case]["checkpoint_every_steps"]
    assert ours["best_step"] == theirs["best_step"] > ours["resumed_from_step"]
    assert_same_scores(state, f"every/evaluate/{case}/valid_scores.parquet", 1e-4)


@of_each_release(one_of_each_kind)
def test_a_model_and_its_transform_are_evaluated_and_exported(release, state, case):
    state.go_to("trained")
    made = made_at("every", "train")
    for stage in (f"evaluate --model {case}", "select", "export"):
        command(f"{stage} {FROZEN}")
    assert made_at("every", "train") == made
    for split in ("valid", "test"):
        evaluated = f"every/evaluate/{case}/{split}_scores.parquet"
        assert_same_scores(state, evaluated)
        command(f"predict every every/etl/raw/{split} -o exported.parquet")
        assert_close(scores("exported.parquet"), scores(state.answer(evaluated)))
    selected = read(state.answer("every.json"))["model"]
    assert selected in one_of_each_kind(release)
    if case == selected:
        command(f"predict every {FRESH} -o fresh_scores.parquet")  # with unknown and odd values
        assert_same_scores(state, "fresh_scores.parquet")


@each_release
def test_a_regression_is_evaluated_in_its_labels_unit(state, promoted):
    shutil.rmtree("regression/evaluate")
    command("evaluate regression/config.yaml --out regression")
    assert_same_scores(state, "regression/evaluate/m/valid_scores.parquet")


@each_release
@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("every", "fresh"),
        ("every/export/model_repository", "fresh"),
        ("models:/every@champion", "fresh"),
        ("models:/every/1", "fresh"),
        ("regression", "shop"),
    ],
)
def test_an_export_gives_the_same_scores(state, promoted, model, data):
    due, path = scores(state.answer(f"{data}_scores.parquet")), f"../inputs/{data}.csv"
    command(f"predict {model} {path} -o today.parquet --keep user")
    assert_close(scores("today.parquet"), due)
    assert pd.read_parquet("today.parquet")["user"].fillna("").tolist() == [*rows(path)["user"]]
    assert_close(ctrflow.load_model(model=model).predict(frame=rows(path)), due)


@each_release
def test_a_refresh_spells_the_side_table_as_the_release_did(state, promoted):
    items = Path("../inputs/items.csv").read_text("utf-8")
    Path("items.csv").write_text(items + "1000,True,1,q\n", "utf-8")
    joins = "[{path: items.csv, key: item, take: [brand, kg, themes]}]"
    output = command(f"refresh ../inputs/every.yaml --out fresh --set 'data.joins={joins}'")
    assert "from 20 to 21" in output
    actual = ctrflow.load_model("fresh").predict(rows(FRESH))
    assert_close(actual, scores(state.answer("fresh_scores.parquet")))


@each_release
def test_the_champion_loads_in_mlflow(state, registry, promoted):
    import mlflow

    source = registry.get_model_version_download_uri("every", str(champion(registry, "every")))
    actual = mlflow.pyfunc.load_model(source).predict(rows(FRESH))
    assert_close(actual, scores(state.answer("fresh_scores.parquet")))


@each_release
def test_the_gate_compares_a_new_model_with_the_champion(state, registry, succeeded):
    decision = read("next/promote/promotion.json")
    assert (decision["outcome"], decision["version"], decision["champion"]) == ("promoted", 2, 1)
    assert champion(registry, "every") == 2
    due = read(state.answer("every.json"))["metrics"]["valid"]
    for metric in ("auc", "log_loss", "rows"):
        assert decision["comparison"]["champion"][metric] == pytest.approx(due[metric], abs=1e-5)


@each_release
def test_the_gate_knows_the_rows_that_the_champion_trained_on(promoted):
    shutil.copy("../inputs/shop.csv", "moved.csv")
    settings = {"seed": 1, "data.train": "moved.csv"}
    result = ctrflow.run("../inputs/regression.yaml", "next", settings)
    assert result.outcome == "rejected"
    assert "version 1, trained on rows that are held out now" in " ".join(result.reasons)


@each_release
def test_the_next_version_is_published_and_rolled_back(state, registry, succeeded):
    def files(root):
        return {p.relative_to(root): p.read_bytes() for p in root.glob("*/1/**/*") if p.is_file()}

    released = state.answer("live")
    tensors, _ = ensemble(released)
    assert ensemble("live") == (tensors, ["2", "2"]), "its clients' requests must still fit"
    command("rollback ../inputs/every.yaml")
    assert champion(registry, "every") == 1
    assert ensemble("live") == (tensors, ["1", "1"])
    assert files(Path("live")) == files(released) != {}
    actual = ctrflow.load_model("models:/every@champion").predict(rows(FRESH))
    assert_close(actual, scores(state.answer("fresh_scores.parquet")))


@each_release
def test_a_rollback_goes_through_the_releases_own_champions(registry, promoted):
    for flags, version in (("", 1), ("--to 2", 2)):
        command(f"rollback ../inputs/daily.yaml {flags}")
        assert champion(registry, "daily") == version
    assert "is released" in command("rollback ../inputs/daily.yaml --release")


@each_release
def test_the_next_day_warm_starts_from_the_releases_champion(state, promoted):
    output = command(f"etl ../inputs/daily.yaml --date {NEXT_DAY} --out {NEXT_DAY}")
    assert "warm start from version 2, with 2026-03-04" in output
    assert "data check: 0 warning(s), against version 2" in output
    for stage in ("train", "evaluate"):
        command(f"{stage} {NEXT_DAY}/config.yaml --out {NEXT_DAY}")
    sizes = f"{NEXT_DAY}/etl/model_size.json"  # they follow from the counts that carry over
    assert read(sizes) == read(state.answer(sizes))
    assert_same_scores(state, f"{NEXT_DAY}/evaluate/default/valid_scores.parquet", 1e-4)
