"""A file from a later release is refused by name, and is left as it is."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from compatibility.command import command
from support import SHOP, shop_logs, write_config

RUN = "run {}/config.yaml --out out --set promotion.repository=live"
PREDICT = "predict out {}/train.csv -o scores.csv"
# By format: its files, the folder to delete so that they are needed, and the command.
READERS = {
    "plan": ("out/plan.json", None, RUN),
    "manifest": ("out/train/m/manifest.json", None, RUN),
    "ledger": ("out/.ctrflow/ledgers/etl.json", None, RUN),
    "dataset": ("out/etl/dataset.json", "train/m", RUN),
    "profile": ("out/etl/profile.json", "export", RUN),
    "transform": ("out/export/**/transform.json", None, PREDICT),
    "past": ("out/etl/past/newest/past.json", None, RUN),
    "checksums": ("out/etl/transform/checksums.json", None, RUN),
    "model": ("out/train/m/model/model.json", "evaluate/m", RUN),
    "checkpoint": ("out/train/m/checkpoints/step-*/checkpoint.json", "train/m/model", RUN),
    "export": ("out/export/**/ctrflow.json", None, PREDICT),
    "published": ("live/.ctrflow-newer.json", None, RUN),
    "saved_model_copy": (
        "copy/assets.extra/ctrflow.json",
        None,
        RUN + " --set 'models.m={{architecture: dlrm, saved_model: copy}}'",
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("newer")):
        shop_logs(1000).assign(t=range(0, 10**6, 1000)).to_csv("train.csv", index=False)
        model = {"architecture": "logistic", "checkpoint_count": 1}
        data = SHOP | {"time": {"column": "t", "format": "unix"}, "past": {"counters": "user"}}
        write_config(name="newer", data=data, models={"m": model})
        command(RUN.format(folder))
        # Written here, since a real copy would start TensorFlow.
        Path("copy/assets.extra").mkdir(parents=True)
        record = {"format": "ctrflow.saved_model_copy", "version": 1, "model": None, "files": []}
        Path("copy/assets.extra/ctrflow.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_refused(project, name):
    pattern, deleted, line = READERS[name]
    shutil.copytree(project, ".", dirs_exist_ok=True)
    (path,) = Path().glob(pattern)
    text = path.read_text()
    version = json.loads(text)["version"]
    # In place, so that the file keeps the size that its manifest has for it.
    path.write_text(newer := text.replace(f'"version": {version}', f'"version": {version + 1}', 1))
    if deleted:
        shutil.rmtree(f"out/{deleted}")
    output = command(line.format(project), status=2)
    assert re.search(
        rf"error: .*{path.parent.name}.* version {version + 1}\b.*Upgrade ctrflow", output
    )
    assert path.read_text() == newer


def test_every_format_that_a_run_writes_is_among_these(project):
    contents = (json.loads(path.read_text()) for path in project.rglob("*.json"))
    stamped = {content["format"] for content in contents if {"format", "version"} <= {*content}}
    assert stamped == {f"ctrflow.{name}" for name in READERS}
