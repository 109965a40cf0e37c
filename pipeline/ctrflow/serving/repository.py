"""Where things lie in an exported model repository."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.config.files import FileOptions
from ctrflow.config.shipping import ExportConfig
from ctrflow.errors import UserError, listed
from ctrflow.models.spec import ModelSpec
from ctrflow.serving.triton_config import CONFIG, served_version
from ctrflow.transform.spec import Kind

REPOSITORY = "model_repository"
RUNTIME_PACKAGE = "ctrflow_transform"
INFO = "ctrflow.json"
CHALLENGER_SUFFIX = "_challenger"
TOLERANCE = 1e-5  # between served and offline scores
_FORMAT = storage.Format("export", 1)


class ExportInfo(BaseModel):
    model: ModelSpec
    model_digest: str
    inputs: dict[str, Kind]
    options: ExportConfig
    file_options: FileOptions  # how the training files were read
    training_only_columns: list[str]
    unknown_rates: dict[str, float]  # on the validation rows
    missing_rates: dict[str, float]
    sample_scores: list[float] = []

    @classmethod
    def read(cls, path: UPath | Path) -> "ExportInfo":
        return cls.model_validate(_FORMAT.read(path))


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
            ensemble.name: cls(ensemble.parent, ensemble.name, version)
            for config in (*repository.glob(f"*/{CONFIG}"), *repository.absolute().glob(CONFIG))
            if (version := served_version(config.read_text(errors="replace")))
            and ((ensemble := config.parent) / str(version) / INFO).is_file()
        }
        if not found:
            raise UserError(
                f"{folder} holds no exported model. Give a run folder after its export stage, a "
                "model repository, or models:/NAME@champion."
            )
        if len(names := found.keys() - {name + CHALLENGER_SUFFIX for name in found}) > 1:
            raise UserError(f"{folder} holds {listed(sorted(names))}. Give the folder of one.")
        return found[names.pop()]

    def folder(self, role: str = "") -> Path:
        """Of the ensemble, or of the member `_transform` or `_model`, which may have a suffix."""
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

    def write_info(self, info: ExportInfo) -> None:
        _FORMAT.write(self.folder() / INFO, info.model_dump())

    def open_session(self) -> Any:
        import onnxruntime  # the other stages need only the paths

        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the cores from Arrow's parsing between two calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        path = self.onnx / self.onnx.name if self.onnx.is_dir() else self.onnx
        if not path.is_file():
            raise UserError(f"{path} is missing. Copy the whole export.")
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
