"""Writing a Triton model repository."""

import shutil
from pathlib import Path

from ctrflow import transform as runtime
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.errors import StageError
from ctrflow.serving import triton_steps
from ctrflow.serving.onnx_model import write_onnx
from ctrflow.serving.repository import RUNTIME_PACKAGE, Export, ExportInfo, renew_checksums
from ctrflow.transform.snapshot import SNAPSHOT
from ctrflow.transform.spec import TransformSpec


def write_export(
    export: Export, saved: StoredModel, info: ExportInfo, snapshot: Path | None
) -> None:
    transform, schema = TransformSpec.load(saved.transform_folder), saved.spec.features
    if transform.fingerprint != schema.transform:
        raise StageError(
            f"The transform in {saved.folder} is not the one that its weights were trained on. "
            "Delete that folder, and train again."
        )
    steps = Path(triton_steps.__file__).parent
    shutil.copytree(saved.transform_folder, export.transform)
    if snapshot:
        shutil.copytree(snapshot, export.transform / SNAPSHOT)
        renew_checksums(export.transform)
    shutil.copyfile(steps / "transform_step.py", export.folder("_transform") / "model.py")
    code = Path(runtime.__file__).parent
    for source in code.rglob("*.py"):
        target = export.folder("_transform") / RUNTIME_PACKAGE / source.relative_to(code)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

    export.folder("_model").mkdir(parents=True)
    write_onnx(saved, export.onnx, info.options.blend)
    if info.options.backend == "python":
        shutil.copyfile(steps / "model_step.py", export.folder("_model") / "model.py")

    export.folder().mkdir(parents=True)
    export.write_configs(info)
