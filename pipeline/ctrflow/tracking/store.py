"""Connecting to MLflow, and explaining its failures."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import HTTPError, RequestException
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from ctrflow import progress
from ctrflow.config import Config
from ctrflow.errors import StageError, UserError
from ctrflow.tracking import uris

# Where MLflow's page reads an experiment's kind, this one opens on the runs and not on traces.
# MLflow 3.18 goes by a switch in the browser instead, or by a link's `workflowType`.
_KIND, _TRAINING = "mlflow.experimentKind", "custom_model_development"
REFUSED = ("PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")  # no run fails over a page's looks
# MLflow imports these on first use, and installs none of them.
_PACKAGES = {
    "azure": "azure-storage-blob azure-identity",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "MySQLdb": "mysqlclient",
    "psycopg2": "psycopg2-binary",
}
_CLOUD_CLIENTS = ("azure", "boto3", "botocore", "google")  # it lets their errors through
_SECONDS_FOR_A_FILE = 3600
_BACKOFF_SECONDS = 30  # after a server was found down
_is_optional = ContextVar("is_optional", default=False)


class _DownError(StageError):
    """MLflow is out of reach. That may pass, unlike a refusal."""


class TrackingStore:
    def __init__(
        self, configured: str | None, registry: str | None = None, model: str | None = None
    ) -> None:
        """`model` is the registered model that it is opened for."""
        self._uri = uris.tracking_uri(configured)
        self._registry_uri = uris.registry_uri(registry, self._uri, model)
        self.public_uri = uris.public(self._uri)
        self.public_registry_uri = uris.public(self._registry_uri)
        self._down_since: float | None = None

    @classmethod
    def of(cls, config: Config) -> "TrackingStore":
        return cls(config.tracking.uri, config.tracking.registry_uri, config.registered_model)

    @cached_property
    def client(self) -> MlflowClient:
        with self.errors(), _few_retries(), _creation_lock(self.database):
            client = MlflowClient(self._uri, self._registry_uri)
            client.search_experiments(max_results=1)
        if self.registry_database:
            with self.registry_errors(), _creation_lock(self.registry_database):
                client.search_registered_models(max_results=1)
        return client

    @property
    def database(self) -> Path | None:
        return _database(self._uri)

    @property
    def registry_database(self) -> Path | None:
        return _database(self._registry_uri)

    def experiment(self, name: str) -> str:
        """The id of the experiment, which is created if it is new."""
        if uris.scheme(self._uri) == uris.DATABRICKS and not name.startswith("/"):
            raise UserError(
                f"On Databricks an experiment is a path in the workspace, and {name} is not. Set "
                f"tracking.experiment to one like /Shared/{name}."
            )
        client = self.client  # before the lock, which connecting takes too
        with _creation_lock(self.database):
            found = client.get_experiment_by_name(name)
            if found is None:
                # Beside the database. MLflow's default is below whichever folder a task runs in.
                artifacts = str(self.database.parent / "mlartifacts") if self.database else None
                with ignoring("RESOURCE_ALREADY_EXISTS"):
                    return str(self.client.create_experiment(name, artifacts, {_KIND: _TRAINING}))
                return self.experiment(name)
        if found.lifecycle_stage == "deleted":
            raise UserError(
                f"The MLflow experiment {name} is deleted. Restore it, or set tracking.experiment."
            )
        if not (kind := found.tags.get(_KIND)) or "inferred" in kind:  # no user has chosen one
            with ignoring(*REFUSED):
                client.set_experiment_tag(found.experiment_id, _KIND, _TRAINING)
        return str(found.experiment_id)

    def errors(self) -> AbstractContextManager[None]:
        return self._explaining(self.public_uri, "tracking.uri, MLFLOW_TRACKING_URI")

    def registry_errors(self) -> AbstractContextManager[None]:
        if self._registry_uri == self._uri:
            return self.errors()
        settings = "tracking.registry_uri, MLFLOW_REGISTRY_URI"
        return self._explaining(self.public_registry_uri, settings)

    @contextmanager
    def transferring(self) -> Iterator[None]:
        """For an export. A server is silent while it passes a whole file to or from its bucket."""
        with self.errors(), _by_default("MLFLOW_HTTP_REQUEST_TIMEOUT", _SECONDS_FOR_A_FILE):
            yield

    @contextmanager
    def _explaining(self, uri: str, settings: str) -> Iterator[None]:
        since = self._down_since
        if _is_optional.get() and since and time.monotonic() - since < _BACKOFF_SECONDS:
            raise _DownError
        try:
            yield
        except (MlflowException, SQLAlchemyError, RequestException) as error:
            if is_down := _is_outage(error):
                self._down_since = time.monotonic()
                if _is_optional.get() and not since:
                    progress.warn(
                        f"MLflow at {uri} is down. The work continues, and is logged afterwards "
                        "from its files."
                    )
            raise (_DownError if is_down else StageError)(
                f"MLflow at {uri} failed: {_reason(error)}\nCheck that it is up, and check "
                f"{settings} and the credentials."
            ) from None
        except ModuleNotFoundError as error:
            module = error.name or ""
            package = _PACKAGES.get(module.partition(".")[0], module)
            raise UserError(
                f"MLflow at {uri} needs {module} for its database or its artifact store. Run: "
                f"pip install {package}"
            ) from None
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in _CLOUD_CLIENTS:
                raise
            raise StageError(
                f"The artifact store of MLflow at {uri} failed: {_reason(error)}\nCheck that its "
                "bucket exists, and that the environment has credentials for it."
            ) from None

    @contextmanager
    def unless_down(self) -> Iterator[None]:
        """For logging that can be repeated later. An outage ends the block, and is no error."""
        token = _is_optional.set(True)
        try:
            with suppress(_DownError), _few_retries():
                yield
        finally:
            _is_optional.reset(token)

    @contextmanager
    def in_background(self) -> Iterator[Callable[[Callable[[], None]], None]]:
        """Yields a function that queues such logging, so that no caller waits for MLflow."""

        def attempt(log: Callable[[], None]) -> None:
            with self.unless_down():  # any other failure comes up again when the step is recorded
                log()

        def later(log: Callable[[], None]) -> None:
            thread.submit(attempt, log)

        with ThreadPoolExecutor(1) as thread:
            yield later


def _database(uri: str) -> Path | None:
    return Path(uri.removeprefix(uris.SQLITE)) if uri.startswith(uris.SQLITE) else None


def _creation_lock(database: Path | None) -> AbstractContextManager[object]:
    """Two processes that create one SQLite store at once can ruin it."""
    return FileLock(f"{database}.lock") if database else nullcontext()


def _is_outage(error: Exception) -> bool:
    if isinstance(error, MlflowException):
        return bool(error.get_http_status_code() >= 500)
    if isinstance(error, HTTPError):
        return error.response is None or error.response.status_code >= 500
    return isinstance(error, OperationalError | RequestException)


def _reason(error: Exception) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", str(error)).partition("\n")[0][:300]


@contextmanager
def ignoring(*error_codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in error_codes:
            raise


def _few_retries() -> AbstractContextManager[None]:
    """MLflow would try a wrong address for minutes."""
    return _by_default("MLFLOW_HTTP_REQUEST_MAX_RETRIES", 2)


@contextmanager
def _by_default(variable: str, value: int) -> Iterator[None]:
    is_ours = variable not in os.environ
    os.environ.setdefault(variable, str(value))
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(variable, None)
