"""MLflow's other set-ups: a registry of its own, Databricks, and artifacts in a bucket."""

import http.server
import json
import re
import sys
import threading
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from upath import UPath

import ctrflow
from ctrflow.errors import StageError, UserError
from ctrflow.tracking.registry import Registry, resolve
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.store import TrackingStore
from support import SHOP, SMALL, shop_logs, write_config


def run_with_artifacts_in(location, name):
    store = TrackingStore(None)
    store.client.create_experiment(name, location)
    Path("export").mkdir()
    Path("export/model.onnx").write_text("weights")
    return TrackedRun.create(store, name, "run")


def test_a_run_registers_where_the_config_says(cli, tmp_path, monkeypatch, mlflow_client):
    (logs := shop_logs(4000)).to_csv("train.csv", index=False)
    uri = f"sqlite:///{tmp_path}/registry.db"
    tracking = {"registry_uri": uri, "registered_model": "ads.apart"}
    models = {"m": SMALL | {"learning_rate": 0.05}}
    config = write_config(name="apart", data=SHOP, models=models, tracking=tracking)
    assert "version 1 is models:/ads.apart@champion" in cli("run", config)
    assert Path("runs/apart/export/model_repository/apart").is_dir()
    assert not mlflow_client.search_registered_models("name like '%apart'")
    assert f"with the registry {uri} answers; the champion is version 1" in cli("doctor", config)
    assert "is the first champion" in cli("rollback", config, status=2)
    with pytest.raises(UserError, match="MLFLOW_REGISTRY_URI"):
        ctrflow.load_model("models:/ads.apart@champion")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    champion = ctrflow.load_model("models:/ads.apart@champion")
    assert (champion.predict(logs) == ctrflow.load_model("runs/apart").predict(logs)).all()


def test_a_registrys_database_is_relative_to_the_config(tmp_path):
    Path("project").mkdir()
    config = write_config("project/a.yaml", data=SHOP, tracking={"registry_uri": "sqlite:///r.db"})
    assert ctrflow.load_config(config).tracking.registry_uri == f"sqlite:///{tmp_path}/project/r.db"


@pytest.mark.parametrize(
    ("tracking", "given", "model", "registry"),
    [
        ("databricks", None, "main.ads.shop", "databricks-uc"),
        ("databricks://eu", None, "main.ads.shop", "databricks-uc://eu"),
        ("databricks", None, "shop", "databricks"),
        ("databricks", "databricks-uc://us", "main.ads.shop", "databricks-uc://us"),
        ("http://127.0.0.1:1", None, "main.ads.shop", "http://127.0.0.1:1"),
        ("http://127.0.0.1:1", "http://me:secret@127.0.0.1:2", "shop", "http://127.0.0.1:2"),
    ],
)
def test_which_registry_goes_with_a_store(tracking, given, model, registry, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", given or "")
    assert TrackingStore(tracking, model=model).public_registry_uri == registry


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TrackingStore("databricks-uc"), "Set tracking.uri to databricks"),
        (lambda: TrackingStore(None, "uc:http://127.0.0.1:1"), "no aliases or tags"),
        (lambda: TrackingStore(None, "models"), "is a folder.* Set tracking.registry_uri"),
        (lambda: TrackingStore(None, "ftp://127.0.0.1"), "of no kind"),
        (lambda: Registry(TrackingStore(None, "databricks-uc"), "shop"), "CATALOG.SCHEMA.MODEL"),
        (
            lambda: Registry(TrackingStore("databricks"), "shop").set_alias("champion", 1),
            "has no aliases",
        ),
        (
            lambda: TrackingStore("databricks").experiment("shop"),
            "tracking.experiment .* /Shared/shop",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_connecting(attempt, message, monkeypatch):
    monkeypatch.setattr(TrackingStore, "client", property(lambda _: pytest.fail("it connected")))
    with pytest.raises(UserError, match=message):
        attempt()


@pytest.fixture
def unity_catalog(home, monkeypatch):
    """MLflow's SQL registry at Unity Catalog's address, held to what that service refuses."""
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._model_registry.utils import _get_store_registry

    def check(*tags):
        for tag in tags:
            if re.search(r"[.,=/:-]", tag.key) or len(tag.value) > 1000:
                raise MlflowException.invalid_parameter_value(f"the tag {tag.key}")

    class Catalog(SqlAlchemyStore):
        def create_model_version(self, name, source, run_id, tags, *others, **options):
            check(*tags)
            return super().create_model_version(name, source, run_id, tags, *others, **options)

        def set_model_version_tag(self, name, version, tag):
            check(tag)
            super().set_model_version_tag(name, version, tag)

        def set_registered_model_tag(self, name, tag):
            check(tag)
            super().set_registered_model_tag(name, tag)

        def search_model_versions(self, query, max_results, order_by, page_token):
            if not re.fullmatch(r"name ?= ?'[\w.]+'", query):
                raise MlflowException.invalid_parameter_value(f"the filter {query}")
            return super().search_model_versions(query, 1, order_by, page_token)

    catalog = Catalog(f"sqlite:///{home}/mlflow.db")
    monkeypatch.setitem(_get_store_registry()._registry, "databricks-uc", lambda **_: catalog)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")


def test_versions_tags_and_the_hold_keep_to_unity_catalogs_rules(mlflow_client, unity_catalog):
    store = TrackingStore(None)
    registry, run = Registry(store, "main.ads.shop"), TrackedRun.create(store, "catalog", "run")
    assert [registry.register(run, "export", own).number for own in "abcba"] == [1, 2, 3, 2, 1]
    registry.tag(2, verdict="long " * 999)
    registry.set_alias("champion", 2)
    registry.set_hold({"to": 2})
    registry.describe(2, "verdict", "Promoted.")
    registry.set_described_until(2)
    assert (registry.find(2).description[:9], registry.described_until()) == ("Promoted.", 2)
    assert registry.alias_state().hold == {"to": 2}
    assert resolve("models:/main.ads.shop@champion")[1].tags["export"] == "b"
    stored = MlflowClient(store.public_uri).get_model_version("main.ads.shop", "2")
    assert stored.tags.keys() == {"ctrflow_export", "ctrflow_verdict"}


def test_an_artifact_store_without_its_package_names_it(monkeypatch):
    run = run_with_artifacts_in("s3://bucket/artifacts", "without boto3")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(UserError, match="pip install boto3"):
        run.log_folder(UPath("export"), "export")


def test_an_artifact_store_without_its_bucket_says_so(monkeypatch):
    from moto import mock_aws

    run = run_with_artifacts_in("s3://absent/artifacts", "without a bucket")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with mock_aws(), pytest.raises(StageError, match=r"artifact store .* failed: .*NoSuchBucket"):
        run.log_folder(UPath("export"), "export")


def test_an_export_waits_for_a_proxy_that_is_busy_with_its_bucket(monkeypatch):
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT

    received = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            time.sleep(0.5)
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({}).encode())

    monkeypatch.setattr(MLFLOW_HTTP_REQUEST_TIMEOUT, "default", 0.2)  # for its two minutes
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/api/2.0/mlflow-artifacts/artifacts"
        try:
            run_with_artifacts_in(address, "slow proxy").log_folder(UPath("export"), "export")
        finally:
            server.shutdown()
    assert received == [b"weights"]
