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

from ctrflow import storage
from ctrflow import transform as runtime
from ctrflow.config.schema import ROW_ID
from ctrflow.data.arrays import to_numpy
from ctrflow.errors import StageError
from ctrflow.models.files import SavedModel
from ctrflow.serving import sample, triton_steps
from ctrflow.serving.onnx_model import write_onnx
from ctrflow.serving.repository import RUNTIME_PACKAGE, TOLERANCE, Export, ExportInfo
from ctrflow.serving.triton_config import CONFIG, Ensemble
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array

_ROWS_PER_REQUEST = 1024


def write_export(export: Export, saved: SavedModel, info: ExportInfo) -> None:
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
    if info.options.backend == "python":
        shutil.copyfile(steps / "model_step.py", export.folder("_model") / "model.py")

    export.folder().mkdir(parents=True)
    for name, text in Ensemble.of(export.name, export.version, info).configs().items():
        (export.repository / name / CONFIG).write_text(text)


def check_export(export: Export, info: ExportInfo, raw: pa.RecordBatch, expected: Array) -> float:
    """Score raw rows with the export's own code and files, and then complete it with a sample.

    Returns the largest difference.
    """
    session = export.open_session()
    with _exported_code(export) as module:
        transform = module.RequestTransform(export.transform)

        def score(request: dict[str, Array]) -> Array:
            scores: Array = session.run(None, transform(request))[0][:, 0]
            return scores

        starts = range(0, len(raw), _ROWS_PER_REQUEST)
        requests = [_as_request(raw.slice(at, _ROWS_PER_REQUEST), transform.spec) for at in starts]
        served = np.concatenate(list(map(score, requests)))
        request = sample.as_sample(requests[0], info.options.max_batch_size)
        export.write_info(info.model_copy(update={"sample_scores": score(request).tolist()}))
    storage.write_json(export.folder() / sample.SAMPLE_REQUEST, sample.to_json(request))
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
