"""Which tracking store to use, and connecting to it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from ctrflow import storage
from ctrflow.errors import StageError, UserError

_SQLITE = "sqlite:///"
_SCHEMES = r"https?:|databricks|sqlite|postgresql|mysql|mssql"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


class Store:
    def __init__(self, configured: str | None) -> None:
        uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or default_uri()
        if uri.startswith(_SQLITE):
            uri = _SQLITE + storage.absolute(uri.removeprefix(_SQLITE))
        self.public_uri = re.sub(r"(?<=://)[^/]*@|\?.*", "", uri)
        self._uri = uri
        if uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
            raise UserError(
                f"The tracking URI {self.public_uri} is a folder, which MLflow no longer takes. "
                "Set tracking.uri to sqlite:///mlflow.db, or to a server's http:// address."
            )
        if not re.match(_SCHEMES, uri) and not entry_points(group="mlflow.tracking_store"):
            raise UserError(
                f"The tracking URI {self.public_uri} is of no kind that MLflow knows. Set "
                "tracking.uri to sqlite:///mlflow.db, another database, or an http:// address."
            )
        with self.errors(), _few_retries(), self._creation_lock():
            self.client = MlflowClient(uri, uri)
            self.client.search_experiments(max_results=1)
            if self.database:
                self.client.search_registered_models(max_results=1)

    @property
    def database(self) -> Path | None:
        return Path(self._uri.removeprefix(_SQLITE)) if self._uri.startswith(_SQLITE) else None

    def experiment(self, name: str) -> str:
        """The id of the experiment, which is created if it is new."""
        with self._creation_lock():
            found = self.client.get_experiment_by_name(name)
            if found is None:
                # Beside the database. MLflow's default is below whichever folder a task runs in.
                artifacts = str(self.database.parent / "mlartifacts") if self.database else None
                with ignoring("RESOURCE_ALREADY_EXISTS"):
                    return str(self.client.create_experiment(name, artifacts))
                return self.experiment(name)
        if found.lifecycle_stage == "deleted":
            raise UserError(
                f"The MLflow experiment {name} is deleted. Restore it, or set tracking.experiment."
            )
        return str(found.experiment_id)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError) as error:
            reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error)).splitlines()[0][:300]
            raise StageError(
                f"MLflow at {self.public_uri} failed: {reason}\nCheck that it is up, and check "
                "tracking.uri, MLFLOW_TRACKING_URI and the credentials."
            ) from None

    @contextmanager
    def _creation_lock(self) -> Iterator[None]:
        """Two processes that create one SQLite store at once can ruin it."""
        if self.database is None:
            yield
            return
        with FileLock(f"{self.database}.lock"):
            yield


def default_uri() -> str:
    return f"{_SQLITE}{storage.home() / 'mlflow.db'}"


@contextmanager
def ignoring(*error_codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in error_codes:
            raise


@contextmanager
def _few_retries() -> Iterator[None]:
    """MLflow would try a wrong address for minutes."""
    is_ours = _RETRIES not in os.environ
    os.environ.setdefault(_RETRIES, "2")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_RETRIES]
