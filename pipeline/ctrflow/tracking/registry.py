"""MLflow's model registry: registering an export, and fetching one."""

import re
import tempfile
from pathlib import Path

from mlflow import pyfunc
from mlflow.models import Model
from upath import UPath

from ctrflow.errors import UserError
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.store import Store, ignoring

CHAMPION = "champion"
_EXPORT_TAG = "ctrflow.export"
_NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")  # the latter for an alias


def upload(run: TrackedRun, repository: UPath, export_fingerprint: str) -> str:
    """Log an export unless the run has it, and return its artifact path.

    A run that exports again gets a second folder, since a registered version may be in the first.
    """
    tag = f"{_EXPORT_TAG}.{export_fingerprint}"
    if path := run.tag(tag):
        return path
    with run.store.errors():
        is_first = not run.store.client.list_artifacts(run.id, "export")
        path = "export" if is_first else f"export-{export_fingerprint[:8]}"
        run.log_folder(repository, f"{path}/{repository.name}")
        model = Model(artifact_path=path, run_id=run.id)
        pyfunc.add_to_model(model, loader_module="ctrflow.api", data=repository.name)
        run.store.client.log_text(run.id, model.to_yaml(), f"{path}/MLmodel")
    run.set_tag(tag, path)
    return path


def register(run: TrackedRun, name: str, artifact_path: str, export_fingerprint: str) -> int:
    """Make an uploaded export a version of the model, unless an equal export already is one."""
    client = run.store.client
    with run.store.errors():
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_registered_model(name)
        query = f"name = '{name}' and tags.`{_EXPORT_TAG}` = '{export_fingerprint}'"
        for version in client.search_model_versions(query):
            return int(version.version)
        source = f"{client.get_run(run.id).info.artifact_uri}/{artifact_path}"
        tags = {_EXPORT_TAG: export_fingerprint}
        return int(client.create_model_version(name, source, run.id, tags).version)


def set_alias(store: Store, name: str, alias: str, version: int) -> None:
    with store.errors():
        store.client.set_registered_model_alias(name, alias, str(version))


def download(model_uri: str) -> tuple[Path, "tempfile.TemporaryDirectory[str]"]:
    """The folder of a registered export, and the temporary folder that holds it."""
    match = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", model_uri)
    if not match:
        raise UserError(f"{model_uri}: write models:/NAME@champion or models:/NAME/VERSION.")
    name, alias, number = match.groups()
    store = Store(None)
    with store.errors():
        version = None
        with ignoring(*_NOT_FOUND):
            if alias:
                version = store.client.get_model_version_by_alias(name, alias)
            else:
                version = store.client.get_model_version(name, number)
        if version is None or version.run_id is None:
            raise UserError(
                f"{model_uri} is not in the registry at {store.public_uri}. Promote it first, or "
                "set MLFLOW_TRACKING_URI to the registry that has it."
            )
        scratch = tempfile.TemporaryDirectory(prefix="ctrflow-")
        path = str(version.source).rpartition("/")[2]
        folder = store.client.download_artifacts(version.run_id, path, scratch.name)
    return Path(folder), scratch
