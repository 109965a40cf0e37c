"""The folders under `checkpoints/`: `step-N-HASH` for a checkpoint, `best-N-HASH` for a model.

HASH starts the training fingerprint. Only files with ctrflow's own names are ever deleted there.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.transform.checksums import DamagedFileError, blaming, verify_files

MANIFEST = "checkpoint.json"
OPTIMIZER = "optimizer.safetensors"
_FINGERPRINT_DIGITS = 12
_FOLDER = re.compile(rf"(step|best)-(\d{{9,}})-([0-9a-f]{{{_FINGERPRINT_DIGITS}}})")
_OWN_FILE = re.compile(
    r"(\.ctrflow-\w+/)?(checkpoint|model)\.json|"
    r"(dense|optimizer|(tables|state)/\d+/\d+-\d+)\.safetensors"
)


@dataclass(frozen=True, order=True)
class CheckpointFolder:
    step: int
    kind: str
    training_fingerprint: str


class CheckpointFolders:
    def __init__(self, root: UPath, training_fingerprint: str) -> None:
        self.root, self.training_fingerprint = root, training_fingerprint[:_FINGERPRINT_DIGITS]

    def own(self, kind: str, step: int) -> CheckpointFolder:
        return CheckpointFolder(step, kind, self.training_fingerprint)

    def folder(self, checkpoint: CheckpointFolder) -> UPath:
        name = f"{checkpoint.kind}-{checkpoint.step:09}-{checkpoint.training_fingerprint}"
        return self.root / name

    def newest_first(self) -> list[CheckpointFolder]:
        found = set()
        for name in storage.files_under(self.root):
            folder, _, file = name.partition("/")
            if (match := _FOLDER.fullmatch(folder)) and _OWN_FILE.fullmatch(file):
                found.add(CheckpointFolder(int(match[2]), match[1], match[3]))
        return sorted(found, reverse=True)

    def remove(self, checkpoint: CheckpointFolder) -> None:
        folder = self.folder(checkpoint)
        own = [name for name in storage.files_under(folder) if _OWN_FILE.fullmatch(name)]
        for name in sorted(own, key=lambda name: name != MANIFEST):
            storage.check_fences()
            (folder / name).unlink(missing_ok=True)
        if storage.is_local(folder):
            inner = [path for path, _, _ in os.walk(folder.path, topdown=False)]
            for path in [*inner, self.root.path]:
                with suppress(OSError):  # it is not empty
                    os.rmdir(path)

    def copy(self, checkpoint: CheckpointFolder, target: UPath) -> None:
        """As hard links where that works, since checkpoints are never changed in place."""
        folder = self.folder(checkpoint)
        for name in filter(_OWN_FILE.fullmatch, storage.files_under(folder)):
            storage.check_fences()
            source, copy = (folder / name).path, (target / name).path
            storage.make_folder((target / name).parent)
            if storage.is_local(folder):
                with suppress(OSError):
                    os.link(source, copy)
                    continue
            folder.fs.cp_file(source, copy)


def verify_state(folder: Path) -> None:
    """The optimizer's state, which a model keeps if the next day is to warm-start from it."""
    if not (path := folder / MANIFEST).exists():
        return
    with blaming(path):
        content = json.loads(path.read_bytes())
        del content["format"], content["version"]
        if content.pop("digest") != storage.fingerprint(content):
            raise DamagedFileError(path, "is damaged: its checksum has changed")
    state = {chunk["file"]: chunk["sha256"] for chunk in content["state"]}
    verify_files(folder, state | {OPTIMIZER: content["optimizer_sha256"]})
