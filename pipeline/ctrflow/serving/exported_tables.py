"""Checking the tables of an export without checksums against those of its model."""

import mmap

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.groups import groups_of
from ctrflow.serving.repository import Export
from ctrflow.transform.checksums import DamagedFileError, blaming


def verify_tables(export: Export, saved: StoredModel) -> None:
    """A group's rows lie end to end, in the ONNX file or in a file of their own beside it."""
    for group in groups_of(saved.spec):
        path = export.onnx / f"tables_{group.width}.bin" if export.onnx.is_dir() else export.onnx
        with (
            blaming(path),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            at = 0
            for block in saved.rows_of(group.tables):
                if (at := content.find(block.tobytes(), at)) < 0:
                    raise DamagedFileError(path, "is damaged: its tables differ from the model's")
                at += block.nbytes
