"""Copying a SavedModel to a user's folder, where only ctrflow's files are replaced."""

from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError

_FORMAT = storage.Format("saved_model_copy", 1)
_RECORD = "assets.extra/ctrflow.json"
_GRAPH = "saved_model.pb"  # readers take it as the sign that the rest is there


def refuse_foreign_folder(target: UPath, key: str) -> None:
    with storage.reaching(target):
        is_foreign = target.is_file() or (storage.files_under(target) and not _record(target))
    if is_foreign:
        raise UserError(
            f"{key}.saved_model: {target} holds files that ctrflow did not write. Move them, or "
            "name a new folder."
        )


def copy_saved_model(source: UPath, target: UPath, digest: str, key: str) -> bool:
    """Returns whether there was anything to do."""
    refuse_foreign_folder(target, key)
    files, present = storage.files_under(source), storage.files_under(target)
    earlier = _record(target) or {"model": None, "files": []}
    if source == target or (earlier["model"] == digest and files.items() <= present.items()):
        return False
    _FORMAT.write(target / _RECORD, {"model": None, "files": sorted({*files, *earlier["files"]})})
    for name in sorted(present.keys() & earlier["files"], key=lambda name: name != _GRAPH):
        (target / name).unlink()
    for name in sorted(files, key=lambda name: name == _GRAPH):
        storage.copy_file(source / name, target / name)
    _FORMAT.write(target / _RECORD, {"model": digest, "files": sorted(files)})
    return True


def _record(target: UPath) -> storage.Json | None:
    return _FORMAT.read(target / _RECORD) if (target / _RECORD).is_file() else None
