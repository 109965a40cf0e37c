"""Writing a Triton model repository."""

import os
import shutil
from pathlib import Path

from ctrflow import storage
from ctrflow import transform as runtime
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.config.export import ExportConfig, TableType
from ctrflow.errors import StageError
from ctrflow.serving import sample, triton_steps
from ctrflow.serving.onnx_model import write_onnx
from ctrflow.serving.repository import RUNTIME_PACKAGE, Export, ExportInfo, renew_checksums
from ctrflow.serving.session import Session
from ctrflow.serving.triton_config import RANK_SUFFIX
from ctrflow.serving.verification import SAMPLE_RANKING, SAMPLE_REQUEST
from ctrflow.transform.ranking import Ranking
from ctrflow.transform.request import RequestTransform
from ctrflow.transform.snapshot import SNAPSHOT
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array


def write_export(
    export: Export, saved: StoredModel, info: ExportInfo, snapshot: Path | None
) -> None:
    """With float32 tables, and without the samples and `ctrflow.json`."""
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

    options = info.options
    for role in info.roles:
        export.folder(role).mkdir(parents=True, exist_ok=True)
    if options.rank:
        unpooled = saved.spec.architecture.unpooled
        ranking = Ranking.of(transform, options.rank.context, unpooled, options.max_batch_size)
        ranking.save(export.folder("_transform"))
        shutil.copyfile(steps / "top_step.py", export.folder("_top") / "model.py")
    _write_model(export, saved, options.blend, "fp32")
    if options.backend == "python":
        shutil.copyfile(steps / "model_step.py", export.folder("_model") / "model.py")
    export.write_configs(info)


def complete_export(export: Export, info: ExportInfo, request: dict[str, Array]) -> None:
    """Add the sample requests, their scores, and the checksums."""
    storage.write_json(export.folder() / SAMPLE_REQUEST, sample.to_json(request))
    if info.options.rank:
        ranking = sample.to_json(sample.as_ranking(request, info.context))
        storage.write_json(export.folder(RANK_SUFFIX) / SAMPLE_RANKING, ranking)
    scores = Session(export.onnx).run(RequestTransform(export.transform)(request))
    export.write_info(info.model_copy(update={"sample_scores": scores[:, 0].tolist()}))


def narrow_tables(export: Export, saved: StoredModel, options: ExportConfig) -> None:
    remove = shutil.rmtree if export.onnx.is_dir() else os.remove
    remove(export.onnx)
    _write_model(export, saved, options.blend, options.tables)


def _write_model(
    export: Export, saved: StoredModel, blend: dict[str, float], tables: TableType
) -> None:
    ranking = Ranking.load(export.folder("_transform"))
    write_onnx(export.onnx, saved, blend, ranking.shared if ranking else None, tables)
