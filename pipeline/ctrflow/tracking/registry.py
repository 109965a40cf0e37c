"""MLflow's model registry: the versions of one model, its aliases, and the hold on promotion."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ctrflow import storage
from ctrflow.artifacts.damage import RESTORE, reporting
from ctrflow.config import Config
from ctrflow.errors import UserError
from ctrflow.storage import Json
from ctrflow.tracking import uris
from ctrflow.tracking.descriptions import with_section
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.store import TrackingStore, ignoring

CHAMPION, CHALLENGER = "champion", "challenger"
_ABSENT = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")


@dataclass(frozen=True)
class AliasState:
    aliases: dict[str, int] = field(default_factory=dict)
    hold: Json | None = None  # set by a rollback


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str | None
    artifact_path: str
    tags: dict[str, str]  # ctrflow's own, without their prefix
    created: float  # seconds since 1970
    description: str = ""


class Registry:
    def __init__(self, store: TrackingStore, name: str) -> None:
        self.store, self.name = store, name
        self._kind = uris.scheme(store.public_registry_uri)
        self._is_catalog = self._kind == uris.UNITY_CATALOG
        # Unity Catalog takes no dot in a tag's key, and shorter values.
        self._prefix = "ctrflow_" if self._is_catalog else "ctrflow."
        self._longest_tag = 1000 if self._is_catalog else 5000
        if self._is_catalog and not uris.has_three_parts(name):
            raise UserError(
                f"Unity Catalog names a model in three parts, and {name} does not have them. Set "
                "tracking.registered_model to CATALOG.SCHEMA.MODEL."
            )

    @classmethod
    def of(cls, config: Config) -> "Registry":
        return cls(TrackingStore.of(config), config.registered_model)

    def alias_state(self) -> AliasState:
        """Empty only if the registry itself says that it lacks the model."""
        with self.store.registry_errors(), ignoring(*_ABSENT):
            model = self.store.client.get_registered_model(self.name)
            aliases = {alias: int(number) for alias, number in model.aliases.items()}
            return AliasState(aliases, json.loads(model.tags.get(f"{self._prefix}hold", "null")))
        return AliasState()

    def find(self, number: int | None) -> Version | None:
        if number is None:
            return None
        with self.store.registry_errors(), ignoring(*_ABSENT):
            found = self.store.client.get_model_version(self.name, str(number))
            own = {
                key.removeprefix(self._prefix): value
                for key, value in found.tags.items()
                if key.startswith(self._prefix)
            }
            path = str(found.source).rpartition("/")[2]
            created = found.creation_timestamp / 1000
            return Version(number, found.run_id, path, own, created, found.description or "")
        return None

    def champion(self) -> Version | None:
        return self.find(self.alias_state().aliases.get(CHAMPION))

    def register(self, run: TrackedRun, artifact_path: str, export_fingerprint: str) -> Version:
        """Make an uploaded export a version, unless an equal export already is one."""
        client = self.store.client
        with self.store.errors():
            source = f"{client.get_run(run.id).info.artifact_uri}/{artifact_path}"
        with self._writing():
            with ignoring("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                client.create_registered_model(self.name)
            if not (version := self._with_export(export_fingerprint)):
                tags = {f"{self._prefix}export": export_fingerprint}
                made = client.create_model_version(self.name, source, run.id, tags)
                version = self.find(int(made.version))
        assert version is not None
        return version

    def tag(self, number: int, **tags: object) -> None:
        with self._writing():
            for name, value in tags.items():
                key, text = self._prefix + name, str(value)[: self._longest_tag].strip()
                self.store.client.set_model_version_tag(self.name, str(number), key, text)

    def describe(self, number: int, section: str, text: str) -> None:
        if (version := self.find(number)) is None:
            return
        if (merged := with_section(version.description, section, text)) != version.description:
            with self._writing():
                self.store.client.update_model_version(self.name, str(number), merged)

    def described_until(self) -> int:
        """The last version that is known to have this release's wording."""
        with self.store.registry_errors():
            tags = self.store.client.get_registered_model(self.name).tags
        return int(tags.get(f"{self._prefix}described_until", 0))

    def set_described_until(self, number: int) -> None:
        key = f"{self._prefix}described_until"
        with self._writing():
            self.store.client.set_registered_model_tag(self.name, key, str(number))

    def require_aliases(self) -> None:
        if self._kind == uris.DATABRICKS:
            raise UserError(
                f"{self.name} is in a Databricks workspace's registry, which has no aliases. For "
                "Unity Catalog, set tracking.registered_model to CATALOG.SCHEMA.MODEL, and any "
                f"registry URI to {uris.UNITY_CATALOG}. Or set promotion.to: none."
            )

    def set_alias(self, alias: str, number: int) -> None:
        self.require_aliases()
        with self._writing():
            self.store.client.set_registered_model_alias(self.name, alias, str(number))

    def delete_alias(self, alias: str) -> None:
        """An alias that is not set is no error."""
        self.require_aliases()
        with self._writing(), ignoring(*_ABSENT):
            self.store.client.delete_registered_model_alias(self.name, alias)

    def set_hold(self, hold: Json | None) -> None:
        key = f"{self._prefix}hold"
        with self._writing():
            if hold:
                self.store.client.set_registered_model_tag(self.name, key, json.dumps(hold))
            else:
                self.store.client.delete_registered_model_tag(self.name, key)

    def download(self, version: Version, folder: str, artifact: str | None = None) -> Path:
        """The version's export, or another artifact of its run."""
        if version.run_id is None or "export" not in version.tags:
            raise UserError(f"Version {version.number} of {self.name} is not a ctrflow model.")
        with self.store.transferring():
            path, client = artifact or version.artifact_path, self.store.client
            if path not in {entry.path for entry in client.list_artifacts(version.run_id)}:
                raise UserError(
                    f"MLflow has lost {path} of version {version.number} of {self.name}, in "
                    f"the run {version.run_id}."
                )
            return Path(client.download_artifacts(version.run_id, path, folder))

    @contextmanager
    def downloaded(self, version: Version, artifact: str | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
            local = self.download(version, scratch, artifact)
            with reporting(RESTORE, local, f"models:/{self.name}/{version.number}"):
                yield local

    def numbers(self, condition: str = "") -> list[int]:
        """Of the versions, in rising order."""
        query, page = f"name = '{self.name}'{condition}", None
        numbers: list[int] = []
        with self.store.registry_errors(), ignoring(*_ABSENT):
            while True:
                found = self.store.client.search_model_versions(query, page_token=page)
                numbers += [int(version.version) for version in found]
                if not (page := found.token):
                    break
        return sorted(numbers)

    def _with_export(self, fingerprint: str) -> Version | None:
        """The first. Unity Catalog searches by name alone, and leaves the tags out."""
        condition = (
            "" if self._is_catalog else f" and tags.`{self._prefix}export` = '{fingerprint}'"
        )
        versions = filter(None, map(self.find, self.numbers(condition)))
        return next((own for own in versions if own.tags.get("export") == fingerprint), None)

    def _writing(self) -> AbstractContextManager[None]:
        storage.check_fences()
        return self.store.registry_errors()


def resolve(model_uri: str) -> tuple[Registry, Version]:
    match = re.fullmatch(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))", model_uri)
    if not match:
        raise UserError(f"{model_uri}: write models:/NAME@champion or models:/NAME/VERSION.")
    name, alias, number = match.groups()
    registry = Registry(TrackingStore(None, model=name), name)
    version = registry.find(registry.alias_state().aliases.get(alias) if alias else int(number))
    if version is None:
        raise UserError(
            f"{model_uri} is not in the registry at {registry.store.public_registry_uri}. Promote "
            "it first, or set MLFLOW_TRACKING_URI to the store that has it, and "
            "MLFLOW_REGISTRY_URI if its registry is another."
        )
    return registry, version
