"""Which tracking store to use, and connecting to it."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import HTTPError, RequestException
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from ctrflow import progress, storage
from ctrflow.errors import StageError, UserError

_SQLITE = "sqlite:///"
_SCHEMES = r"https?:|databricks|sqlite|postgresql|mysql|mssql"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_SECONDS_TO_LEAVE_ALONE = 30  # a server that was just found down
_is_optional = ContextVar("is_optional", default=False)


class _DownError(StageError):
    """MLflow is out of reach. That may pass, unlike a refusal."""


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
        self._down_since: float | None = None

    @cached_property
    def client(self) -> MlflowClient:
        with self.errors(), _few_retries(), self._creation_lock():
            client = MlflowClient(self._uri, self._uri)
            client.search_experiments(max_results=1)
            if self.database:
                client.search_registered_models(max_results=1)
        return client

    @property
    def database(self) -> Path | None:
        return Path(self._uri.removeprefix(_SQLITE)) if self._uri.startswith(_SQLITE) else None

    def experiment(self, name: str) -> str:
        """The id of the experiment, which is created if it is new."""
        client = self.client  # before the lock, which connecting takes too
        with self._creation_lock():
            found = client.get_experiment_by_name(name)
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
        since = self._down_since
        if _is_optional.get() and since and time.monotonic() - since < _SECONDS_TO_LEAVE_ALONE:
            raise _DownError
        try:
            yield
        except (MlflowException, SQLAlchemyError, RequestException) as error:
            reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error)).splitlines()[0][:300]
            if is_down := _is_outage(error):
                self._down_since = time.monotonic()
                if _is_optional.get() and not since:
                    progress.warn(
                        f"MLflow at {self.public_uri} is down. The work goes on, and is logged "
                        "afterwards from its files."
                    )
            raise (_DownError if is_down else StageError)(
                f"MLflow at {self.public_uri} failed: {reason}\nCheck that it is up, and check "
                "tracking.uri, MLFLOW_TRACKING_URI and the credentials."
            ) from None

    @contextmanager
    def unless_down(self) -> Iterator[None]:
        """For logging that can be made up for. An outage ends the block, and is no error."""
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

    @contextmanager
    def _creation_lock(self) -> Iterator[None]:
        """Two processes that create one SQLite store at once can ruin it."""
        if self.database is None:
            yield
            return
        with FileLock(f"{self.database}.lock"):
            yield


def _is_outage(error: Exception) -> bool:
    if isinstance(error, MlflowException):
        return bool(error.get_http_status_code() >= 500)
    if isinstance(error, HTTPError):
        return error.response is None or error.response.status_code >= 500
    return isinstance(error, OperationalError | RequestException)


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
            os.environ.pop(_RETRIES, None)
