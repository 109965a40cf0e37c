"""MLflow runs: one for the pipeline, and a child for each model."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from upath import UPath

from ctrflow import storage
from ctrflow.errors import StageError
from ctrflow.readers.layout import InputFile
from ctrflow.tracking import uris
from ctrflow.tracking.datasets import as_dataset
from ctrflow.tracking.descriptions import DESCRIPTION, with_section
from ctrflow.tracking.store import TrackingStore, ignoring

_PARENT = "mlflow.parentRunId"
_LONGEST_PARAMETER = 6000
_LONGEST_KEY = 250


class TrackedRun:
    def __init__(self, store: TrackingStore, run_id: str | Callable[[], str]) -> None:
        """A function finds the id when it is first needed, since MLflow may be down until then."""
        self.store, self._id = store, run_id

    @property
    def id(self) -> str:
        if not isinstance(self._id, str):
            self._id = self._id()
        return self._id

    @property
    def _client(self) -> MlflowClient:
        return self.store.client

    @cached_property
    def experiment(self) -> str:
        with self.store.errors():
            return str(self._client.get_run(self.id).info.experiment_id)

    @classmethod
    def create(cls, store: TrackingStore, experiment: str, name: str) -> "TrackedRun":
        with store.errors():
            run = store.client.create_run(store.experiment(experiment), run_name=name)
        return cls(store, run.info.run_id)

    @classmethod
    def find(cls, store: TrackingStore, run_id: str) -> "TrackedRun | None":
        with store.errors(), ignoring("RESOURCE_DOES_NOT_EXIST"):
            if store.client.get_run(run_id).info.lifecycle_stage == "active":
                return cls(store, run_id)
        return None

    def child(self, name: str) -> "TrackedRun":
        return TrackedRun(self.store, lambda: self._child_id(name))

    def _child_id(self, name: str) -> str:
        with self.store.errors():
            experiment = self.experiment
            for run in self._client.search_runs([experiment], f"tags.`{_PARENT}` = '{self.id}'"):
                if run.data.tags.get("ctrflow.model") == name:
                    return str(run.info.run_id)
            tags = {_PARENT: self.id, "ctrflow.model": name}
            return str(self._client.create_run(experiment, tags=tags, run_name=name).info.run_id)

    @property
    def url(self) -> str | None:
        pages = os.environ.get("CTRFLOW_MLFLOW_URL") or self.store.public_uri
        if not pages.startswith("http"):
            return None
        return f"{pages.rstrip('/')}/#/experiments/{self.experiment}/runs/{self.id}"

    @property
    def experiment_link(self) -> str:
        """For MLflow's own pages. It is relative, so it holds wherever they are served."""
        root = "/ml" if uris.scheme(self.store.public_uri) == uris.DATABRICKS else "#"
        return f"{root}/experiments/{self.experiment}"

    @property
    def link(self) -> str:
        return f"{self.experiment_link}/runs/{self.id}"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Marks the run as running, and as failed or killed if the block does not finish."""
        with self.store.unless_down():
            self.set_status("RUNNING")
        try:
            yield
        except BaseException as error:
            with suppress(StageError), self.store.unless_down():  # to report the first failure
                self.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
            raise

    @property
    def status(self) -> str:
        with self.store.errors():
            return str(self._client.get_run(self.id).info.status)

    @property
    def metrics(self) -> dict[str, float]:
        with self.store.errors():
            return dict(self._client.get_run(self.id).data.metrics)

    def rename(self, name: str) -> None:
        self.set_tag("mlflow.runName", name)

    def describe(self, section: str, text: str) -> None:
        earlier = self.tag(DESCRIPTION) or ""
        if (merged := with_section(earlier, section, text)) != earlier:
            self.set_tag(DESCRIPTION, merged)

    def set_status(self, status: str) -> None:
        with self.store.errors():
            if status == "RUNNING":
                self._client.update_run(self.id, status)
            else:
                self._client.set_terminated(self.id, status)

    def tag(self, key: str) -> str | None:
        with self.store.errors():
            value: str | None = self._client.get_run(self.id).data.tags.get(key)
        return value

    def set_tag(self, key: str, value: str) -> None:
        with self.store.errors():
            self._client.set_tag(self.id, key, value)

    def log_parameters(self, nested: Mapping[str, Any]) -> None:
        """MLflow keeps a parameter's first value, so a later one becomes a tag of that name."""
        texts = {
            key: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAMETER]
            for key, value in _flatten(nested, ".").items()
            if value not in (None, [], {})
        }
        with self.store.errors():
            logged = self._client.get_run(self.id).data
            new = [Param(key, text) for key, text in texts.items() if key not in logged.params]
            changed = [
                RunTag(key, text)
                for key, text in texts.items()
                if text != logged.tags.get(key, logged.params.get(key, text))
            ]
            self._client.log_batch(self.id, params=new, tags=changed)

    def log_metrics(self, nested: Mapping[str, Any], separator: str = "_", step: int = 0) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, float(value), now, step)
            for key, value in _flatten(nested, separator).items()
            if isinstance(value, int | float)
        ]
        with self.store.errors():
            self._client.log_batch(self.id, metrics=metrics)

    def logged_steps(self, metric: str) -> set[int]:
        with self.store.errors():
            return {point.step for point in self._client.get_metric_history(self.id, metric)}

    def log_dataset(self, name: str, digest: str, files: Sequence[InputFile], context: str) -> None:
        with self.store.errors():
            self._client.log_inputs(self.id, [as_dataset(name, digest, files, context)])

    def log_json(self, content: storage.Json, name: str) -> None:
        with self.store.errors():
            self._client.log_dict(self.id, content, name)

    def log_file(self, path: UPath | Path) -> None:
        with self.store.errors():
            self._client.log_text(self.id, path.read_bytes().decode(), path.name)

    def log_folder(self, folder: UPath, name: str) -> None:
        with self.store.transferring(), storage.local_copy(folder) as local:
            self._client.log_artifacts(self.id, str(local), name)


def _flatten(nested: Mapping[str, Any], separator: str) -> dict[str, Any]:
    flat = {}
    for name, value in nested.items():
        key = _as_key(name)
        if isinstance(value, Mapping):
            for inner, leaf in _flatten(value, separator).items():
                flat[f"{key}{separator}{inner}"[:_LONGEST_KEY]] = leaf
        else:
            flat[key] = value
    return flat


def _as_key(name: str) -> str:
    """MLflow refuses most punctuation in keys. A digest keeps cleaned names apart."""
    clean = re.sub(r"[^\w\- ]", "_", name)[:60]
    return clean if clean == name else f"{clean}-{storage.fingerprint(name)[:6]}"
