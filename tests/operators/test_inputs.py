"""What Airflow is told, and what it hands to a run: the form, assets, the sensor and recipes."""

import json
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError
from support import DAILY, ROOT, SHOP, day, write_config


def build_dag(*arguments, **options):
    from ctrflow_airflow import factory  # after the fixture has set Airflow's home

    return factory.build_dag(*arguments, **options)


def planned(dag, conf=None, **values):
    """The config that the run would freeze."""
    from ctrflow_airflow.configured import config_of_run

    context = {"params": dag.params.validate() | values, "dag_run": SimpleNamespace(conf=conf)}
    return config_of_run(dag.get_task("plan").config, (), context, has_form=True)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("epochs", {"3": 3, " 12 ": 12, 4: 4}, ["0", "-1", "2.5", "1,000", "1e2", 0, -1, 2.5]),
        (
            "learning_rate",
            {"1e-5": 1e-5, ".5": 0.5, "2": 2, 0.01: 0.01},
            ["0", "0.0e5", "-1", "0,01", "1e", "nan", 0, -1],
        ),
    ],
)
def test_a_number_is_typed_as_text_and_is_taken_as_it_is_or_refused(name, good, bad):
    from airflow.sdk.exceptions import ParamValidationError

    dag = build_dag(write_config(data=SHOP))
    schema = dag.params.get_param(name).schema
    assert (schema["type"][1], "examples" in schema) == ("string", True)  # the page goes by these
    for typed, number in good.items():
        dag.params[name] = typed
        assert getattr(planned(dag).models["default"], name) == number
    for typed in bad:
        with pytest.raises(ParamValidationError):
            dag.params[name] = typed


def test_a_relative_path_in_the_form_starts_at_the_config(tmp_path):
    Path("project").mkdir()
    dag = build_dag(config := write_config("project/shop.yaml", data=SHOP))
    assert planned(dag, data="logs/*.csv").data.train == [f"{tmp_path}/project/logs/*.csv"]
    assert planned(dag, data="/logs").data.train == ["/logs"]
    assert planned(dag, data="s3://bucket/logs").data.train == ["s3://bucket/logs"]
    assert planned(build_dag("adult"), data="a.csv").data.train == [f"{tmp_path}/a.csv"]
    (remote := UPath(f"memory://{uuid.uuid4().hex}/shop.yaml")).write_text(config.read_text())
    with pytest.raises(UserError, match=r'"a\.csv", is relative'):
        planned(build_dag(str(remote)), data="a.csv")


def test_the_forms_mode_holds_against_the_configs_rebuild():
    daily = {"incremental": True, "rebuild": True, "date": day(3)}
    dag = build_dag(write_config(data=DAILY, daily=daily))
    assert planned(dag).daily.rebuild
    assert not planned(dag, mode="incremental").daily.rebuild


def test_a_value_that_airflow_does_not_pass_on_is_not_dropped():
    dag = build_dag(write_config(data=SHOP))
    values = {"epochs": 3, "learning_rate": 1e-7}
    model = planned(dag, values, **values).models["default"]
    assert (model.epochs, model.learning_rate) == (3, 1e-7)
    with pytest.raises(UserError, match="dag_run_conf_overrides_params"):
        planned(dag, {"promote": False})


def test_a_schedule_refers_to_the_producers_asset():
    from airflow.sdk import Asset

    def schedule(**asset):
        return build_dag(write_config(data=SHOP, schedule=asset)).schedule

    assert schedule(asset="logs") == [Asset.ref(name="logs")]
    assert schedule(asset="s3://bucket/logs/") == [Asset.ref(uri=Asset("s3://bucket/logs").uri)]
    assert schedule(asset="logs", external=True) == [Asset("logs")]
    assert build_dag("config.yaml").get_task("promote").inlets == [Asset("test.champion")]


@pytest.mark.parametrize("pattern", ["logs/1", "logs/1/", "logs/1/*", "logs/1*", "logs/*/**"])
def test_markers_and_notes_are_not_the_days_files(pattern):
    Path("logs/1/_temporary").mkdir(parents=True)
    for name in ("1/_SUCCESS", "1/.part.crc", "1/README", "1/_temporary/part", "1_$folder$"):
        Path("logs", name).touch()
    assert not storage.matches(pattern)
    assert storage.matches("logs/1/_SUCCESS")
    assert storage.matches("logs/*/_SUCC*")
    Path("logs/1/part.csv").touch()
    assert storage.matches(pattern)


def test_a_recipes_dag_reads_what_fetch_put_under_the_working_folder(tmp_path, monkeypatch):
    from ctrflow.config import recipes

    shutil.copytree(ROOT / "configs", configs := tmp_path / "configs")
    monkeypatch.setattr(recipes, "_PACKAGE", tmp_path / "pipeline/ctrflow")
    data = planned(build_dag(configs / "movielens-1m.yaml")).data
    assert data.train == [f"{tmp_path}/data/ml-1m/ratings.dat"]
    assert data.joins[0].path == [f"{tmp_path}/data/ml-1m/users.dat"]
    own = write_config(configs / "mine.yaml", data=SHOP)
    assert planned(build_dag(own)).data.train == [f"{configs}/train.csv"]
    (configs / "data").mkdir()
    train = planned(build_dag(configs / "adult.yaml")).data.train
    assert train == [f"{configs}/data/adult/adult.data"]


@pytest.mark.parametrize(
    ("uri", "is_passed"),
    [("databricks-uc", True), ("https://registry", True), ("https://me:secret@registry", False)],
)
def test_a_pod_gets_the_registry_unless_it_holds_credentials(uri, is_passed, monkeypatch):
    from ctrflow.config.scheduling import Pod
    from ctrflow_airflow.launching import Command
    from ctrflow_airflow.pods import PodLaunch

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    manifest = PodLaunch(Pod(image="ctrflow"), "promote", 1)._manifest(Command([], {}))
    assert (uri in json.dumps(manifest)) == is_passed
