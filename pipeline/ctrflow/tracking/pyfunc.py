"""Logging an export as an MLflow model that takes raw rows."""

import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from upath import UPath

from ctrflow import progress, serving, storage
from ctrflow.artifacts.damage import DamagedError, reporting
from ctrflow.serving.repository import Export, ExportInfo
from ctrflow.serving.sample import columns_of
from ctrflow.serving.signature import output_names
from ctrflow.serving.verification import INFO, SAMPLE_REQUEST
from ctrflow.tracking.runs import TrackedRun

_REQUIREMENTS = ("numpy", "onnxruntime", "pandas")
_LOADER = (
    "tracking/pyfunc_loader.py",
    "serving/frame_scoring.py",
    "serving/session.py",
    "serving/verification.py",
)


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
        info = ExportInfo.read(repository / name / "1" / INFO)
        run.log_folder(UPath(_describe(Path(scratch), sample, info)), path)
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


def _describe(scratch: Path, sample: storage.Json, info: ExportInfo) -> Path:
    """All of the model's folder but the export."""
    import pandas as pd
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Array, ColSpec, DataType, Schema

    schema, package = info.model.features, _write_loader(scratch)
    types: dict[str, Any] = {"number": DataType.double, "vector": Array(DataType.double)}
    inputs: list[Any] = [
        ColSpec(types.get(kind, DataType.string), name, name in info.inputs)
        for name, kind in (info.inputs | info.optional_inputs).items()
    ]
    outputs = output_names(schema, has_blend=bool(info.options.blend)).values()
    pyfunc.save_model(
        str(scratch / "model"),
        loader_module=f"{package.name}.tracking.pyfunc_loader",
        code_paths=[str(package)],
        signature=ModelSignature(
            Schema(inputs), Schema([ColSpec("float", own) for own in outputs])
        ),
        input_example=pd.DataFrame(columns_of(sample, schema.vectors)),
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
