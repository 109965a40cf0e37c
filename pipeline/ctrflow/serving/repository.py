"""Where things lie in an exported model repository."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ctrflow import storage
from ctrflow.config.files import FileOptions
from ctrflow.errors import UserError, listed
from ctrflow.models.spec import ModelSpec

REPOSITORY = "model_repository"
RUNTIME_PACKAGE = "ctrflow_transform"
_FORMAT = storage.Format("export", 1)
_INFO = "ctrflow.json"


class ExportInfo(BaseModel):
    model: ModelSpec
    model_digest: str
    file_options: FileOptions  # how the training files were read
    training_only_columns: list[str]
    unknown_rates: dict[str, float]  # on the validation rows
    missing_rates: dict[str, float]


@dataclass(frozen=True)
class Export:
    """One version of one ensemble."""

    repository: Path
    name: str
    version: int = 1

    @classmethod
    def find(cls, folder: Path) -> "Export":
        """The newest version in a repository, in the folder above it, or in an ensemble's."""
        repository = folder / REPOSITORY if (folder / REPOSITORY).is_dir() else folder
        versions = [
            cls(info.parents[2], info.parents[1].name, int(info.parent.name))
            for pattern in (f"*/*/{_INFO}", f"*/{_INFO}")
            for info in repository.glob(pattern)
            if info.parent.name.isdigit()
        ]
        if not versions:
            raise UserError(
                f"{folder} holds no exported model. Give a run folder after its export stage, a "
                "model repository, or models:/NAME@champion."
            )
        if len(names := {export.name for export in versions}) > 1:
            raise UserError(f"{folder} holds {listed(sorted(names))}. Give the folder of one.")
        return max(versions, key=lambda export: export.version)

    def folder(self, suffix: str = "") -> Path:
        return self.repository / f"{self.name}{suffix}" / str(self.version)

    @property
    def transform(self) -> Path:
        return self.folder("_transform") / "transform"

    @property
    def onnx(self) -> Path:
        return self.folder("_model") / "model.onnx"

    def read_info(self) -> ExportInfo:
        return ExportInfo.model_validate(_FORMAT.read(self.folder() / _INFO))

    def write_info(self, info: ExportInfo) -> None:
        _FORMAT.write(self.folder() / _INFO, info.model_dump())

    def open_session(self) -> Any:
        import onnxruntime  # the other stages need only the paths

        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the cores from Arrow's parsing between two calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        path = self.onnx / self.onnx.name if self.onnx.is_dir() else self.onnx
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
