"""Logging an export as an MLflow model that takes raw rows."""

import importlib.metadata
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlparse

from upath import UPath

from ctrflow import progress, serving, storage
from ctrflow.artifacts.damage import DamagedError, reporting
from ctrflow.serving.repository import Export, ExportInfo
from ctrflow.serving.sample import columns_of
from ctrflow.serving.verification import INFO, SAMPLE_REQUEST
from ctrflow.tracking.runs import TrackedRun
from ctrflow.transform.spec import ColumnType

_REQUIREMENTS = ("numpy", "onnxruntime", "pandas")
_LOADER = (
    "tracking/pyfunc_loader.py",
    "serving/frame_scoring.py",
    "serving/session.py",
    "serving/verification.py",
)
_TYPES = {"FP32": "double", "BYTES": "string"}


def upload(run: TrackedRun, repository: UPath, name: str, export_fingerprint: str) -> str:
    """Log an export unless the run has it whole, and return its artifact path.

    A run that exports again gets a second folder, since a registered version may be in the first.
    """
    tag = f"ctrflow.export.{export_fingerprint}"
    if not (path := run.tag(tag)):
        with run.store.errors():
            is_first = not run.store.client.list_artifacts(run.id, "export")
        path = "export" if is_first else f"export-{export_fingerprint[:8]}"
    elif _is_whole(run, f"{path}/{repository.name}", name):
        return path
    run.log_folder(repository, f"{path}/{repository.name}")
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        sample = storage.read_json(repository / name / "1" / SAMPLE_REQUEST)
        optional = ExportInfo.read(repository / name / "1" / INFO).optional_inputs
        run.log_folder(UPath(_describe(Path(scratch), sample, optional)), path)
    run.set_tag(tag, path)
    return path


def _is_whole(run: TrackedRun, artifact: str, name: str) -> bool:
    """What is registered is MLflow's copy, and not the run folder's."""
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        with run.store.transferring():
            uri = f"{run.store.client.get_run(run.id).info.artifact_uri}/{artifact}"
            if (parts := urlparse(uri)).scheme in ("", "file"):
                folder = unquote(parts.path) if parts.scheme else uri
            elif run.store.client.list_artifacts(run.id, artifact):
                folder = run.store.client.download_artifacts(run.id, artifact, scratch)
            else:
                folder = scratch
        try:
            with reporting(None, folder, uri):
                Export(Path(folder), name).verify(with_configs=True)
        except DamagedError as error:
            progress.warn(f"{error.path} {error.problem}. The export is uploaded again.")
            return False
    return True


def _describe(scratch: Path, sample: storage.Json, optional: dict[str, ColumnType]) -> Path:
    """All of the model's folder but the export."""
    import pandas as pd
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ColSpec, Schema

    package, example = _write_loader(scratch), pd.DataFrame(columns_of(sample))
    needed = [ColSpec(_TYPES[own["datatype"]], own["name"]) for own in sample["inputs"]]
    types = {
        name: _TYPES["FP32" if kind == "number" else "BYTES"] for name, kind in optional.items()
    }
    inputs = Schema([*needed, *(ColSpec(kind, name, False) for name, kind in types.items())])
    pyfunc.save_model(
        str(scratch / "model"),
        loader_module=f"{package.name}.tracking.pyfunc_loader",
        code_paths=[str(package)],
        signature=ModelSignature(inputs, Schema([ColSpec("float", "score")])),
        input_example=example,
        pip_requirements=list(map(_pinned, _REQUIREMENTS)),
    )
    return scratch / "model"


def _write_loader(scratch: Path) -> Path:
    """As a package that is laid out like ctrflow, so that its relative imports hold."""
    root = Path(serving.__file__).parents[1]
    sources = [*sorted(root.glob("transform/**/*.py")), *(root / name for name in _LOADER)]
    code = {source.relative_to(root).as_posix(): source.read_text() for source in sources}
    # Named by its content, since Python imports a name once, whichever model brings it.
    package = scratch / f"ctrflow_loader_{storage.fingerprint(code)[:8]}"
    markers = dict.fromkeys(["__init__.py", "serving/__init__.py", "tracking/__init__.py"], "")
    for name, text in (code | markers).items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)
    return package


def _pinned(package: str) -> str:
    try:
        return f"{package}=={importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:  # such as beside onnxruntime-gpu
        return package
