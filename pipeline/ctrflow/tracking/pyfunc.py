"""Logging an export as an MLflow model that takes raw rows."""

import importlib.metadata
import tempfile
from pathlib import Path

from upath import UPath

from ctrflow import serving, storage
from ctrflow.serving.sample import SAMPLE_REQUEST, columns_of
from ctrflow.tracking.runs import TrackedRun

_REQUIREMENTS = ("numpy", "onnxruntime", "pandas")


def upload(run: TrackedRun, repository: UPath, name: str, export_fingerprint: str) -> str:
    """Log an export unless the run has it, and return its artifact path.

    A run that exports again gets a second folder, since a registered version may be in the first.
    """
    tag = f"ctrflow.export.{export_fingerprint}"
    if path := run.tag(tag):
        return path
    with run.store.errors():
        is_first = not run.store.client.list_artifacts(run.id, "export")
    path = "export" if is_first else f"export-{export_fingerprint[:8]}"
    run.log_folder(repository, f"{path}/{repository.name}")
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        sample = storage.read_json(repository / name / "1" / SAMPLE_REQUEST)
        run.log_folder(UPath(_describe(Path(scratch), sample)), path)
    run.set_tag(tag, path)
    return path


def _describe(scratch: Path, sample: storage.Json) -> Path:
    """All of the model's folder but the export."""
    import pandas as pd
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    code = (Path(serving.__file__).parent / "pyfunc_loader.py").read_text()
    # Named by its content, since Python imports a name once, whichever model brings it.
    loader = scratch / f"ctrflow_loader_{storage.fingerprint(code)[:8]}.py"
    loader.write_text(code)
    example = pd.DataFrame(columns_of(sample))
    # With fixed types, MLflow would refuse whole-numbered prices, and turn the id 7 into "7.0".
    inputs = Schema([ColSpec(AnyType(), name) for name in example.columns])
    pyfunc.save_model(
        str(scratch / "model"),
        loader_module=loader.stem,
        code_paths=[str(loader)],
        signature=ModelSignature(inputs, Schema([ColSpec("float", "score")])),
        input_example=example,
        pip_requirements=list(map(_pinned, _REQUIREMENTS)),
    )
    return scratch / "model"


def _pinned(package: str) -> str:
    try:
        return f"{package}=={importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:  # such as beside onnxruntime-gpu
        return package
