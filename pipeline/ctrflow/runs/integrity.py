"""Which steps' results carry checksums, and checking them."""

from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.checkpoint_folders import verify_state
from ctrflow.artifacts.damage import REBUILD, RUN_AGAIN, reading
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.plan import Parent
from ctrflow.artifacts.run_folder import Manifest
from ctrflow.etl.past.state import CARRIED, NEWEST, State
from ctrflow.serving.exported_tables import verify_tables
from ctrflow.serving.repository import REPOSITORY, Export, ExportInfo
from ctrflow.serving.verification import INFO
from ctrflow.transform.verification import CHECKSUMS, checksums_file, verify_transform


def add_checksums(step: str, work: UPath) -> None:
    """A transform's files come from many workers, so theirs are taken once all are there."""
    if step == "etl":
        with storage.local_copy(work / "transform") as folder:
            storage.write_json(work / "transform" / CHECKSUMS, checksums_file(folder))


def verify_result(step: str, folder: UPath, manifest: Manifest) -> None:
    if step == "etl":
        _verify_transform_of(folder, RUN_AGAIN)
        for state in (NEWEST, CARRIED):
            if any(name.startswith(state) for name in manifest.files):
                with reading(folder / state) as local:
                    State.open(local)
    elif step.startswith("train/"):
        with reading(folder / "model") as model:
            verify_model(model, manifest)
            verify_state(model)
    elif step == "export":
        with reading(folder / REPOSITORY) as repository:
            Export.find(repository).verify(with_configs=True)


def has_checksums(export: UPath) -> bool:
    (info,) = (export / REPOSITORY).glob(f"*/1/{INFO}")
    return bool(ExportInfo.read(info).checksums)


def verify_exported_tables(export: UPath, model: Path) -> None:
    with reading(export / REPOSITORY) as repository:
        verify_tables(Export.find(repository), StoredModel(model))


def verify_model(folder: Path, trained: Manifest) -> None:
    StoredModel(folder).verify(trained.digests["model"])


def verify_parents_transform(parent: Parent) -> None:
    """Training checks the parent's weights as it loads them, and the ETL reports a lost folder."""
    if storage.files_under((folder := storage.locate(parent.folder) / "etl") / "transform"):
        _verify_transform_of(folder, REBUILD)


def _verify_transform_of(etl: UPath, remedy: str) -> None:
    with reading(etl / "transform", remedy) as folder:
        verify_transform(folder)
