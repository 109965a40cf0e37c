"""A transform on disk: its spec, vocabularies, side tables and snapshot, all memory-mapped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .features import RawColumns, Values
from .ids import MISSING_ID, UNKNOWN_ID
from .indexed_rows import IndexedRows
from .inputs import places_of
from .past import ABSENT
from .snapshot import SNAPSHOT, Snapshot
from .spec import Join, TransformSpec
from .texts import Array, Texts, load_array
from .vocabulary import Vocabulary

TABLES, JOINS = "tables", "joins"  # each holds one numbered folder for each entry of the spec


@dataclass(frozen=True)
class SideTable:
    """Each column has one row more than there are keys: the missing value, for absent keys."""

    keys: Vocabulary
    columns: dict[str, Texts | Array | IndexedRows]

    @classmethod
    def load(cls, folder: Path, join: Join) -> "SideTable":
        columns: dict[str, Texts | Array | IndexedRows] = {}
        for index, (name, kind) in enumerate(join.columns.items()):
            if kind == "vector":
                table = load_array(folder / f"{index}.vectors.npy")
                columns[name] = IndexedRows(table, load_array(folder / f"{index}.npy"))
            elif kind == "number":
                columns[name] = load_array(folder / f"{index}.npy")
            else:
                columns[name] = Texts.load(folder / str(index))
        return cls(Vocabulary.load(folder / "keys"), columns)

    def save(self, folder: Path) -> None:
        self.keys.save(folder / "keys")
        for index, column in enumerate(self.columns.values()):
            if isinstance(column, Texts):
                column.save(folder / str(index))
            elif isinstance(column, IndexedRows):
                np.save(folder / f"{index}.vectors.npy", column.table)
                np.save(folder / f"{index}.npy", column.indices)
            else:
                np.save(folder / f"{index}.npy", column)

    def rows(self, keys: Texts) -> Array:
        found = self.keys.find(keys, keys.hashes())
        return np.where(found < 0, len(self.keys.values), found)


class SavedTransform:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spec = TransformSpec.load(folder)
        self.places = places_of(self.spec.features)
        self.tables = {table.name: table for table in self.spec.tables}
        self.side_tables = [
            SideTable.load(folder / JOINS / str(index), join)
            for index, join in enumerate(self.spec.joins)
        ]
        self.joined_vectors = {  # the distinct ones. The last stands for a missing vector
            name: own.table
            for side in self.side_tables
            for name, own in side.columns.items()
            if isinstance(own, IndexedRows)
        }
        self.vocabularies = {
            table.name: Vocabulary.load(folder / TABLES / str(index))
            for index, table in enumerate(self.spec.tables)
            if table.kind == "vocabulary"
        }
        past, stored = self.spec.past, folder / SNAPSHOT  # only an export has a snapshot
        self.snapshot = Snapshot(stored, past) if past and stored.is_dir() else None

    def ids_of_hashes(self, table: str, hashes: Array) -> Array:
        found = self.vocabularies[table].find_hashes(hashes)
        return ids_of(hashes == ABSENT, hashes, found, self.tables[table].buckets)

    def values(self, raw: RawColumns) -> dict[str, Values]:
        """Of each feature."""
        return {feature.name: feature.encode(raw) for feature in self.spec.features}


def ids_of(is_missing: Array, hashes: Array, found: Array, buckets: int | Array) -> Array:
    """Each text's id, from its place in its vocabulary or -1."""
    is_hashed = np.any(buckets > 1)
    bucket = (hashes >> np.uint64(16)).view(np.int64) % buckets if is_hashed else 0
    ids = UNKNOWN_ID + np.where(found < 0, bucket, buckets + found)
    return np.where(is_missing, MISSING_ID, ids)
