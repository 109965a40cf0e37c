"""A trained model on disk: a JSON spec and safetensors weights, the same from every backend."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.chunks import (
    Chunk,
    Region,
    blocks,
    chunk_file,
    open_chunk,
    read_region,
    read_tensors,
    write_tensors,
)
from ctrflow.artifacts.damage import RUN_AGAIN, reporting
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.checksums import DamagedFileError, blaming, read_sealed, sealed, verify_files
from ctrflow.transform.texts import Array
from ctrflow.transform.verification import verify_transform

_FORMAT = storage.Format("model", 4)
INDEX = "model.json"
_DENSE, _STATISTICS = "dense.safetensors", "statistics.safetensors"


def commit_model(
    folder: UPath, spec: ModelSpec, dense: Mapping[str, Array], chunks: list[Chunk]
) -> None:
    """Complete a model whose tables' chunks are written."""
    content = {
        "spec": spec.model_dump(),
        "dense_sha256": write_tensors(folder / _DENSE, dense),
        "chunks": [chunk.model_dump() for chunk in sorted(chunks, key=lambda chunk: chunk.file)],
    }
    _FORMAT.write(folder / INDEX, sealed(content))


class StoredModel:
    def __init__(self, folder: UPath | Path) -> None:
        self.folder = UPath(folder)
        with reporting(RUN_AGAIN), blaming(index := self.folder / INDEX):
            content = read_sealed(index, _FORMAT.name, _FORMAT.version, first_sealed=2)
            self.spec = ModelSpec.model_validate(content["spec"])
            self.chunks = [Chunk.model_validate(chunk) for chunk in content["chunks"]]
            self.checksums: dict[str, str] = {chunk.file: chunk.sha256 for chunk in self.chunks}
            self.checksums[_DENSE] = content["dense_sha256"]
            if "statistics_sha256" in content:
                self.checksums[_STATISTICS] = content["statistics_sha256"]
        self._stored_spec: storage.Json = content["spec"]

    def add_statistics(self, by_task: Mapping[str, Mapping[str, Array]]) -> None:
        """To a model that is not yet a stage's result. Open it again afterwards."""
        tensors = {
            name if task == self.spec.tasks[0].name else f"{task}/{name}": values
            for task, own in by_task.items()
            for name, values in own.items()
        }
        content = {
            "spec": self._stored_spec,
            "dense_sha256": self.checksums[_DENSE],
            "statistics_sha256": write_tensors(self.folder / _STATISTICS, tensors),
            "chunks": [chunk.model_dump() for chunk in self.chunks],
        }
        _FORMAT.write(self.folder / INDEX, sealed(content))

    def verify(self, digest: str) -> None:
        """Read all files of a local model. `digest` is the one that training recorded."""
        with reporting(RUN_AGAIN):
            # Version 1 of the index has no checksum, and the digest leaves out where chunks lie.
            if self.digest != digest:
                raise DamagedFileError(self.folder / INDEX, "is damaged: its digest has changed")
            verify_files(Path(self.folder.path), self.checksums)
            with blaming(self.folder / INDEX):
                if not all(map(self._is_in_place, self.chunks)):
                    raise DamagedFileError(self.folder / INDEX)
            verify_transform(self.transform_folder)

    def _is_in_place(self, chunk: Chunk) -> bool:
        rows, columns = range(*chunk.rows), range(*chunk.columns)
        file = chunk_file("weight", [*self.spec.tables].index(chunk.table), rows, columns)
        shape = open_chunk(self.folder, chunk).shape
        return (chunk.file, shape) == (file, (len(rows), len(columns)))

    @property
    def digest(self) -> str:
        """Of all that decides the scores: equal models have one, wherever their data lay.

        It is taken from the settings as they are stored, so a later release's new field leaves it.
        """
        settings = {key: value for key, value in self._stored_spec.items() if key != "lineage"}
        return storage.fingerprint(settings, self.checksums)

    @property
    def transform_folder(self) -> Path:
        return Path(self.folder.path) / "transform"

    def dense_weights(self) -> dict[str, Array]:
        return read_tensors(self.folder / _DENSE)

    def statistics(self) -> dict[str, dict[str, Array]]:
        """The tensors of each task that has target statistics."""
        by_task: dict[str, dict[str, Array]] = {}
        if _STATISTICS in self.checksums:
            for stored, values in read_tensors(self.folder / _STATISTICS).items():
                task, _, name = stored.rpartition("/")
                by_task.setdefault(task or self.spec.tasks[0].name, {})[name] = values
        return by_task

    def rows_of(self, tables: Iterable[str]) -> Iterator[Array]:
        """All rows of some tables, block by block."""
        shapes = self.spec.tables
        for table in tables:
            width = shapes[table].width
            for rows in blocks(range(shapes[table].rows), width):
                region = Region(table, rows, range(width))
                yield read_region(self.folder, self.chunks, region, width)
