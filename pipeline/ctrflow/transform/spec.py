"""`transform.json`: all that the transform does, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from .features import FeatureSpec
from .kinds.bag import BagFeature
from .kinds.dense import Dense, DenseFeature
from .kinds.id import Bins, IdFeature
from .texts import HASH_NAME

FORMAT, VERSION = "ctrflow.transform", 1
CROSS_SEPARATOR = "\x1f"
LONGEST_TEXT_BYTES = 64 << 10  # of one categorical value, or one item of a list

ColumnType = Literal["number", "text", "integer"]


class TransformError(ValueError):
    """A request that cannot be read, or a saved transform that this code cannot use."""


@dataclass(frozen=True)
class Sparse:
    name: str
    table: str
    separator: str | None = None  # set for a multi-valued column


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    kind: Literal["vocabulary", "bins", "identity"] = "vocabulary"
    buckets: int = 1
    missing_count: int = 0
    unknown_count: int = 0


@dataclass(frozen=True)
class Join:
    key: str
    columns: dict[str, ColumnType]


@dataclass(frozen=True)
class Time:
    column: str
    format: str
    features: dict[str, str]  # from the derived column to `hour` or `weekday`


@dataclass(frozen=True)
class TransformSpec:
    inputs: dict[str, ColumnType]
    missing: list[str] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    time: Time | None = None
    crosses: dict[str, list[str]] = field(default_factory=dict)
    dense: list[Dense] = field(default_factory=list)
    bins: dict[str, Bins] = field(default_factory=dict)
    sparse: list[Sparse] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    fingerprint: str = ""
    extends: str | None = None  # the fingerprint of a transform whose ids this one keeps

    @cached_property
    def features(self) -> list[FeatureSpec]:
        """In the model's order."""
        return [DenseFeature(own.name, None, self._columns_of(own.name)) for own in self.dense] + [
            (BagFeature if own.separator else IdFeature)(
                own.name, own.table, self._columns_of(own.name)
            )
            for own in self.sparse
        ]

    @cached_property
    def scalings(self) -> dict[str, Dense]:
        return {own.name: own for own in self.dense}

    @cached_property
    def separators(self) -> dict[str, str]:
        """Of the columns that hold lists."""
        return {own.name: own.separator for own in self.sparse if own.separator}

    def _columns_of(self, name: str) -> tuple[str, ...]:
        parts = [join.key for join in self.joins if name in join.columns]
        parts += [self.bins[name].column] if name in self.bins else self.crosses.get(name, [])
        parts += [self.time.column] if self.time and name in self.time.features else []
        traced = (column for part in parts for column in self._columns_of(part))
        return tuple(dict.fromkeys(traced)) or (name,)

    def save(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": VERSION, "hash": HASH_NAME, **asdict(self)}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "transform.json").write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "TransformSpec":
        raw = json.loads((folder / "transform.json").read_bytes())
        if raw["version"] > VERSION or raw["hash"] != HASH_NAME:
            raise TransformError(
                f"{folder} holds a transform of version {raw['version']} with the hash "
                f"{raw['hash']}. This ctrflow reads up to version {VERSION}. Upgrade ctrflow."
            )
        return cls(
            inputs=raw["inputs"],
            missing=raw["missing"],
            joins=[Join(**join) for join in raw["joins"]],
            time=raw["time"] and Time(**raw["time"]),
            crosses=raw["crosses"],
            dense=[Dense(**dense) for dense in raw["dense"]],
            bins={name: Bins(**bins) for name, bins in raw["bins"].items()},
            sparse=[Sparse(**sparse) for sparse in raw["sparse"]],
            tables=[Table(**table) for table in raw["tables"]],
            fingerprint=raw["fingerprint"],
            extends=raw["extends"],
        )
