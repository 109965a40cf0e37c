"""A trained model on disk: a JSON spec and safetensors weights, the same from every backend.

Each table is stored by itself, in ranges of rows, so that no writer or reader needs all at once.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from ctrflow import storage
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array

_FORMAT = storage.Format("model", 1)
_CHUNK_BYTES = 64 << 20

ReadRows = Callable[[str, int, int], Array]  # a table's rows from a start to a stop


class Chunk(BaseModel):
    file: str
    start: int
    stop: int


def save_model(folder: Path, spec: ModelSpec, dense: Mapping[str, Array], rows: ReadRows) -> None:
    # Of all that decides the scores: equal models have one digest, wherever their data lay.
    hasher = hashlib.sha256(spec.model_dump_json(exclude={"lineage"}).encode())

    def save(name: str, tensors: Mapping[str, Array]) -> None:
        contiguous = {key: np.ascontiguousarray(values) for key, values in tensors.items()}
        for values in contiguous.values():
            hasher.update(values.data)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save_file(contiguous, folder / name)
        (folder / name).chmod(folder.stat().st_mode & 0o666)  # safetensors ignores the umask

    save("dense.safetensors", dense)
    step = max(_CHUNK_BYTES // (4 * spec.architecture.embedding_dim), 1)
    index: dict[str, list[storage.Json]] = {}
    for number, (table, size) in enumerate(spec.features.tables.items()):
        for start in range(0, size, step):
            file = f"tables/{number}/{start}.safetensors"
            chunk = Chunk(file=file, start=start, stop=min(start + step, size))
            save(file, {"weight": rows(table, chunk.start, chunk.stop)})
            index.setdefault(table, []).append(chunk.model_dump())
    content = {"spec": spec.model_dump(), "chunks": index, "digest": hasher.hexdigest()[:32]}
    _FORMAT.write(folder / "model.json", content)


class SavedModel:
    def __init__(self, folder: Path) -> None:
        content = _FORMAT.read(folder / "model.json")
        self.folder = folder
        self.spec = ModelSpec.model_validate(content["spec"])
        self.digest: str = content["digest"]
        self._chunks = {
            table: [Chunk.model_validate(chunk) for chunk in chunks]
            for table, chunks in content["chunks"].items()
        }

    @property
    def transform_folder(self) -> Path:
        return self.folder / "transform"

    def dense_weights(self) -> dict[str, Array]:
        return load_file(self.folder / "dense.safetensors")

    def table_chunks(self) -> Iterator[Array]:
        """The rows of all tables in the schema's order, memory-mapped."""
        for table in self.spec.features.tables:
            for chunk in self._chunks[table]:
                yield _map_weight(self.folder / chunk.file)


def _map_weight(path: Path) -> Array:
    """safetensors' own NumPy reader copies."""
    with path.open("rb") as stream:
        header_size = int.from_bytes(stream.read(8), "little")
        entry = json.loads(stream.read(header_size))["weight"]
    offset = 8 + header_size + entry["data_offsets"][0]
    return np.asarray(np.memmap(path, np.float32, "r", offset, tuple(entry["shape"])))
