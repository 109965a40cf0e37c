"""Where things lie in an exported model repository."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.damage import COPY_AGAIN, DamagedError, reporting
from ctrflow.config.export import ExportConfig
from ctrflow.config.files import FileOptions
from ctrflow.errors import UserError, listed
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.triton_config import CONFIG, PLACEHOLDER_CONFIG, Ensemble, served_version
from ctrflow.serving.verification import (
    INFO,
    INFO_FORMAT,
    INFO_VERSION,
    RANKING_ROLES,
    ROLES,
    SAMPLE_REQUEST,
    read_info,
    tolerance_for,
    verify_export,
)
from ctrflow.settings import added_field
from ctrflow.transform.checksums import blaming, checksums_of, sealed, sha256_of, verify_files
from ctrflow.transform.spec import ColumnType
from ctrflow.transform.verification import CHECKSUMS, checksums_file

REPOSITORY = "model_repository"
RUNTIME_PACKAGE = "ctrflow_transform"
CHALLENGER_SUFFIX = "_challenger"
_FORMAT = storage.Format(INFO_FORMAT, INFO_VERSION)


class ExportInfo(BaseModel):
    model: ModelSpec
    model_digest: str
    inputs: dict[str, ColumnType]
    options: ExportConfig
    file_options: FileOptions  # how the training files were read
    training_only_columns: list[str]
    unknown_rates: dict[str, float]  # on the validation rows
    missing_rates: dict[str, float]
    sample_scores: list[float] = []
    # Version 1 of the format lacks these.
    tolerance: float | None = None  # how far rounding may move a score
    checksums: dict[str, dict[str, str]] = {}  # of the files of each role's version folder
    config_checksums: dict[str, str] = {}  # by path, as exported
    optional_inputs: dict[str, ColumnType] = {}  # the joined columns, which a request may bring
    position_effects: dict[str, list[float]] = added_field({})  # for the gate; no score uses them
    cores: int | None = added_field(None)  # that Triton's instances are set for
    context: list[str] = added_field([])  # the inputs, optional too, that a ranking sends once
    # For `measure`.
    labelling: storage.Json = added_field({})  # see `config.labelled`
    joined_by_day: list[str] = added_field([])

    @classmethod
    def read(cls, path: UPath | Path) -> "ExportInfo":
        with reporting(COPY_AGAIN), blaming(path):
            return cls.model_validate(read_info(path))

    @property
    def roles(self) -> tuple[str, ...]:
        return (*ROLES, *RANKING_ROLES) if self.options.rank else ROLES

    @property
    def sample_tolerance(self) -> float:
        features = self.model.features
        relative = self.tolerance or tolerance_for(len(features.dense) + len(features.sparse))
        return relative * max(*map(abs, self.sample_scores), 1)


@dataclass(frozen=True)
class Export:
    """One version of one ensemble."""

    repository: Path
    name: str
    version: int = 1

    @classmethod
    def find(cls, folder: Path) -> "Export":
        """The version that is served: in a repository, the folder above it, or an ensemble's."""
        repository = folder / REPOSITORY if (folder / REPOSITORY).is_dir() else folder
        found = {
            path.parents[1].name: path.parents[1]
            for name in (INFO, SAMPLE_REQUEST)  # either may be the file that is lost
            for path in (
                *repository.glob(f"*/[0-9]*/{name}"),
                *repository.absolute().glob(f"[0-9]*/{name}"),
            )
            if _config_of(path.parents[1]) != PLACEHOLDER_CONFIG
        }
        if not found:
            raise UserError(
                f"{folder} holds no exported model. Give a run folder after its export stage, a "
                "model repository, or models:/NAME@champion."
            )
        if len(names := found.keys() - {name + CHALLENGER_SUFFIX for name in found}) > 1:
            raise UserError(f"{folder} holds {listed(sorted(names))}. Give the folder of one.")
        ensemble = found[names.pop()]
        version = served_version(_config_of(ensemble))
        if version is None:
            problem = "is damaged" if (ensemble / CONFIG).exists() else "is missing"
            raise DamagedError(ensemble / CONFIG, problem, COPY_AGAIN)
        return cls(ensemble.parent, ensemble.name, version)

    def folder(self, role: str = "") -> Path:
        """Of the ensemble, or of a role such as `_transform`, whose name may have a suffix."""
        plain = f"{self.name}{role}"
        variants = self.repository.glob(f"{glob.escape(plain)}_*/{self.version}") if role else ()
        own = (path for path in variants if re.fullmatch(r"_\d+", path.parent.name[len(plain) :]))
        return next(own, self.repository / plain / str(self.version))

    @property
    def transform(self) -> Path:
        return self.folder("_transform") / "transform"

    @property
    def onnx(self) -> Path:
        return self.folder("_model") / "model.onnx"

    def read_info(self) -> ExportInfo:
        return ExportInfo.read(self.folder() / INFO)

    def write_configs(self, info: ExportInfo) -> None:
        for name, text in Ensemble.of(self.name, self.version, info).configs().items():
            (self.repository / name / CONFIG).write_text(text)

    def write_info(self, info: ExportInfo) -> None:
        """Last, since it holds the checksums of all other files."""
        (self.folder() / INFO).unlink(missing_ok=True)
        configs = (f"{self.name}{role}/{CONFIG}" for role in info.roles)
        files = {
            "checksums": {role: checksums_of(self.folder(role)) for role in info.roles},
            "config_checksums": {name: sha256_of(self.repository / name) for name in configs},
        }
        _FORMAT.write(self.folder() / INFO, sealed(info.model_dump() | files))

    def verify(self, *, with_configs: bool = False) -> None:
        """The configs count only where nobody rewrites them: in a run folder, and in MLflow."""
        with reporting(COPY_AGAIN):
            verify_export({role: self.folder(role) for role in (*ROLES, *RANKING_ROLES)})
            info = self.read_info()
            if with_configs:
                verify_files(self.repository, info.config_checksums)


def renew_checksums(transform: Path) -> None:
    (transform / CHECKSUMS).unlink(missing_ok=True)
    storage.write_json(transform / CHECKSUMS, checksums_file(transform))


def _config_of(model: Path) -> str:
    return (model / CONFIG).read_text(errors="replace") if (model / CONFIG).is_file() else ""
