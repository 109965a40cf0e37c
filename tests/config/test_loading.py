import subprocess
import sys
from pathlib import Path

import pytest

import ctrflow
from support import ROOT, SHOP, write_config


def test_only_four_keys_are_required():
    config = ctrflow.load_config(write_config(data={"train": "a.csv", "label": "y", "dense": "x"}))
    assert list(config.models) == ["default"]
    assert config.data.train == [str(Path("a.csv").absolute())]


def test_paths_follow_the_file_and_overrides_the_working_folder(tmp_path):
    Path("project").mkdir()
    path = write_config("project/c.yaml", data=SHOP, tracking={"uri": "sqlite:///m.db"})
    config = ctrflow.load_config(path, ["data.valid=*.csv", "etl.min_count=5"])
    assert config.data.train == [f"{tmp_path}/project/train.csv"]
    assert config.data.valid == [f"{tmp_path}/*.csv"]
    assert config.tracking.uri == f"sqlite:///{tmp_path}/project/m.db"
    assert config.etl.min_count == 5


def test_a_time_format_needs_no_quotes_in_an_override():
    overrides = ["data.time.column=at", "data.time.format=%d/%m/%Y %H:%M"]
    config = ctrflow.load_config(write_config(data=SHOP), overrides)
    assert config.data.time.format == "%d/%m/%Y %H:%M"


def test_a_run_folder_in_place_of_a_config_points_to_its_own():
    Path("run").mkdir()
    write_config("run/config.yaml", data=SHOP)
    with pytest.raises(ctrflow.UserError, match=r"Give its config: run/config\.yaml"):
        ctrflow.load_config("run/")


def test_yaml_scalars_mean_what_they_look_like():
    Path("c.yaml").write_text(
        "name: a\ndata: {train: x, label: no, categorical: [on, 007, 2024]}\n"
        "models:\n  m: &m {learning_rate: 1e-3}\n  n: *m\n"
    )
    config = ctrflow.load_config("c.yaml", {"models.n.learning_rate": 0.5})
    assert (config.data.label.column, config.data.categorical) == ("no", ["on", "007", "2024"])
    assert [model.learning_rate for model in config.models.values()] == [0.001, 0.5]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("etl.min_cuont=2", ["unknown key etl.min_cuont", "Did you mean min_count?"]),
        ("modles.a.epochs=2", ["unknown key modles", "models"]),
        ("models.m.epochs=true", ["models.m.epochs", "integer"]),
        ("models.m.epochs=0", ["models.m.epochs", "greater than or equal to 1"]),
        ("models.m.optimizer=lion", ["models.m.optimizer", "adagrad"]),
        ("models.m.learning_rate=.nan", ["models.m.learning_rate"]),
        ("models.m.bottom_mlp=[64, 8]", ["models.m.bottom_mlp", "models.m.embedding_dim"]),
        ("models.m.architecture=dcn", ["models.m.architecture", "Did you mean dcnv2?"]),
        ("models.m.cross_layers=2", ["models.m.cross_layers", "not a setting of", "autofm"]),
        ("models.m.embedding_dim=wide", ["models.m.embedding_dim", "auto"]),
        ("models.m.embedding_dims.usr=8", ["embedding_dims names usr", "Did you mean user?"]),
        ("models.m={embedding_dim: auto, interaction: dot}", ["one width", "concat"]),
        ("models.m={architecture: finalmlp, heads: 3}", ["models.m.top_mlp", "models.m.heads"]),
        ("models.m={warmup_steps: 9, decay_start: 5}", ["decay_start", "warmup_steps"]),
        ("models.m={workers: 2, optimizer: adam}", ["table_optimizer: adagrad"]),
        ("models.m={workers: 2, offload: host}", ["models.m.offload is for one worker"]),
        ("data.train={synthetic: 9, table_rows: [1, 2, 3]}", ["table_rows", "one for each"]),
        ("name=../up", ["name", "letters"]),
        ("data.dense=[y]", ["column y has two roles"]),
        ("data.dense=[__row__]", ["reserved"]),
        ("data.integer=[price]", ["integer names price"]),
        ("data.split.by=time", ["needs data.time"]),
        ("data.label={column: y, above: 1, positive: a}", ["only one of"]),
        ("data.joins=[{path: s.csv, key: item, take: [kg]}]", ["kg, which nothing uses"]),
        ("etl.max_size=3", ["etl.max_size", "no room"]),
        ("etl.hash_only=true", ["etl.buckets"]),
        ("etl.columns.usr.min_count=1", ["etl.columns.usr", "Did you mean user?"]),
        ("etl.columns.price.min_count=1", ["another kind of column"]),
        ("etl.memory_limit=lots", ["etl.memory_limit", "512MB"]),
        ("etl={engine: nvtabular, buckets: 4}", ["etl.buckets", "etl.engine: nvtabular"]),
        ("etl={engine: nvtabular, dense: {bins: 4}}", ["etl.dense.bins", "nvtabular"]),
        ("etl={engine: nvtabular, max_size: 9}", ["etl.max_size", "etl.min_count is 1"]),
        ("etl={vocabulary_from: w, min_count: 9}", ["etl.min_count", "etl.vocabulary_from"]),
        ("seed", ["KEY=VALUE"]),
        ("name.first=a", ["name has no keys"]),
    ],
)
def test_mistakes_are_named(override, words):
    with pytest.raises(ctrflow.UserError) as caught:
        ctrflow.load_config(write_config(data=SHOP), [override])
    for word in words:
        assert word in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nname: b\n", "line 2: the key name is given twice"),
        ("name: a\n\tdata: b\n", "line 2"),
        ("", "must hold keys"),
        ("name: a\ndata: {train: x}\n", "data.label is required"),
        ("name: !!python/object/apply:os.getcwd []\n", "line 1"),
    ],
)
def test_broken_files_are_named(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(ctrflow.UserError, match=message):
        ctrflow.load_config("c.yaml")


@pytest.mark.parametrize("key", ["tracking.uri", "data.train"])
def test_a_credential_is_refused_and_not_repeated(key):
    with pytest.raises(ctrflow.UserError, match="environment") as caught:
        ctrflow.load_config(write_config(data=SHOP), {key: "https://me:hunter2@localhost/x"})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_every_recipe_loads_and_is_listed(path, cli):
    assert ctrflow.load_config(path.stem).name == path.stem
    assert path.stem in cli("recipes")
    assert cli("recipes", path.stem) == path.read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--set", "data.train=trian.csv"], "trian.csv does not exist. Did you mean train.csv?"),
        (["--set", "data.dense=[prize]"], "has no column prize. Did you mean price?"),
        (["--set", "etl.nope=1"], "unknown key etl.nope"),
        (["--help"], "usage: ctrflow run"),
    ],
)
def test_mistakes_and_help_need_no_heavy_import(arguments, named):
    Path("train.csv").write_text("y,price,user,item\n1,2,a,b\n")
    command = [sys.executable, "-X", "importtime", "-m", "ctrflow", "run", write_config(data=SHOP)]
    done = subprocess.run([*command, "--out", "out", *arguments], capture_output=True, text=True)
    assert done.returncode == (0 if "--help" in arguments else 2)
    assert named in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "dask", "mlflow", "airflow", "numba"}
    assert not Path("out").exists()
