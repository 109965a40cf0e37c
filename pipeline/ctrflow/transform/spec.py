"""`transform.json`: all that the transform does, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from .texts import HASH_NAME, Array

FORMAT, VERSION = "ctrflow.transform", 1
PADDING_ID, MISSING_ID, UNKNOWN_ID = 0, 1, 2
CROSS_SEPARATOR = "\x1f"
LARGEST_DENSE_OUTPUT = 1e9
LONGEST_TEXT_BYTES = 64 << 10  # of one categorical value, or one item of a list

ColumnType = Literal["number", "text", "integer"]


class TransformError(ValueError):
    """A request that cannot be read, or a saved transform that this code cannot use."""


@dataclass(frozen=True)
class Dense:
    name: str
    fill: float = 0.0
    min: float | None = None
    max: float | None = None
    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0

    def unscaled(self, raw: Array) -> Array:
        values: Array = raw.astype(np.float64)
        np.putmask(values, ~np.isfinite(raw), self.fill)
        if self.min is not None or self.max is not None:
            np.clip(values, self.min, self.max, out=values)
        if self.log:  # in float64 this is as good as log1p, and twice as fast
            sizes = np.abs(values)
            sizes += 1
            np.copysign(np.log(sizes, out=sizes), values, out=values)
        return values

    def apply(self, raw: Array) -> Array:
        values = self.unscaled(raw)
        values -= self.mean
        values /= self.deviation
        np.clip(values, -LARGEST_DENSE_OUTPUT, LARGEST_DENSE_OUTPUT, out=values)
        return values.astype(np.float32)


@dataclass(frozen=True)
class Bins:
    column: str
    edges: list[float]

    @property
    def rows(self) -> int:
        return UNKNOWN_ID + 2 + len(self.edges)

    def apply(self, raw: Array) -> Array:
        """A value on an edge belongs to the bin below it."""
        ids = UNKNOWN_ID + 1 + np.searchsorted(self.edges, raw)
        return np.where(np.isfinite(raw), ids, MISSING_ID)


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
