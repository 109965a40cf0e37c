"""Writing a Triton model repository, and checking what was written."""

import importlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa

from ctrflow import transform as runtime
from ctrflow.config.pipeline import ExportConfig
from ctrflow.config.schema import ROW_ID
from ctrflow.data.arrays import to_numpy
from ctrflow.errors import StageError
from ctrflow.models.files import SavedModel
from ctrflow.serving import signature, triton_steps
from ctrflow.serving.onnx_model import write_onnx
from ctrflow.serving.repository import RUNTIME_PACKAGE, Export, ExportInfo
from ctrflow.serving.triton_config import Ensemble
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array

TOLERANCE = 1e-5
_ROWS_PER_REQUEST = 1024


def write_export(
    export: Export, saved: SavedModel, info: ExportInfo, options: ExportConfig
) -> None:
    transform, schema = TransformSpec.load(saved.transform_folder), saved.spec.features
    if transform.fingerprint != schema.transform:
        raise StageError(
            f"The transform in {saved.folder} is not the one that its weights were trained on. "
            "Delete that folder, and train again."
        )
    steps = Path(triton_steps.__file__).parent
    shutil.copytree(saved.transform_folder, export.transform)
    shutil.copyfile(steps / "transform_step.py", export.folder("_transform") / "model.py")
    package = export.folder("_transform") / RUNTIME_PACKAGE
    package.mkdir()
    for source in Path(runtime.__file__).parent.glob("*.py"):
        shutil.copyfile(source, package / source.name)

    export.folder("_model").mkdir(parents=True)
    write_onnx(saved, export.onnx)
    if options.backend == "python":
        shutil.copyfile(steps / "model_step.py", export.folder("_model") / "model.py")

    export.write_info(info)
    raw, encoded = signature.raw_inputs(transform), signature.model_inputs(schema)
    for name, text in (
        Ensemble(export.name, export.version, options, raw, encoded).configs().items()
    ):
        (export.repository / name / "config.pbtxt").write_text(text)


def check_export(export: Export, raw: pa.Table, evaluated: pa.Table) -> float:
    """Score raw rows with the export's own code and files. Returns the largest difference."""
    if not raw[ROW_ID].equals(evaluated[ROW_ID]):
        raise StageError("The raw and the scored rows differ. Delete etl/, and run again.")
    session = export.open_session()
    with _exported_code(export) as module:
        transform = module.RequestTransform(export.transform)
        served = np.concatenate(
            [
                session.run(None, transform(_as_request(rows, transform.spec)))[0][:, 0]
                for rows in raw.to_batches(_ROWS_PER_REQUEST)
            ]
        )
    expected = to_numpy(evaluated["score"])
    differences = np.abs(served - expected) / max(np.abs(expected).max(), 1)
    if not (differences <= TOLERANCE).all():
        worst = int(differences.argmax())
        raise StageError(
            f"The export scores validation row {raw[ROW_ID][worst]} as {served[worst]:.7f}, but "
            f"evaluation scored it {expected[worst]:.7f}, so it was discarded. If the run's files "
            "were changed by hand, run again in a new folder."
        )
    return float(differences.max())


def _as_request(rows: pa.RecordBatch, spec: TransformSpec) -> dict[str, Array]:
    def tensor(name: str, kind: str) -> Array:
        if kind == "number":
            return to_numpy(rows[name].cast(pa.float32()))
        return to_numpy(rows[name].fill_null("").cast(pa.binary()))

    return {name: tensor(name, kind)[:, None] for name, kind in spec.inputs.items()}


@contextmanager
def _exported_code(export: Export) -> Iterator[ModuleType]:
    folder, wrote_bytecode = str(export.folder("_transform")), sys.dont_write_bytecode
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    try:
        importlib.invalidate_caches()
        yield importlib.import_module(f"{RUNTIME_PACKAGE}.request")
    finally:
        sys.path.remove(folder)
        sys.dont_write_bytecode = wrote_bytecode
        for name in [name for name in sys.modules if name.split(".")[0] == RUNTIME_PACKAGE]:
            del sys.modules[name]
