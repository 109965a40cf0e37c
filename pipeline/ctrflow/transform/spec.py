"""`transform.json`: all that the transform does, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .features import FeatureSpec
from .kinds.bag import BagFeature
from .kinds.counter import CounterFeature, measure_names
from .kinds.dense import Dense, DenseFeature
from .kinds.history import HistoryFeature
from .kinds.id import Bins, IdFeature
from .kinds.sequence import Listing
from .kinds.vector import Vector, VectorFeature
from .past import Past
from .texts import HASH_NAME
from .times import Time

if TYPE_CHECKING:
    from upath import UPath

FORMAT, VERSION = "ctrflow.transform", 4
CROSS_SEPARATOR = "\x1f"
LONGEST_TEXT_BYTES = 64 << 10  # of one categorical value, or one item of a list

ColumnType = Literal["number", "text", "integer", "vector"]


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
    key: str | list[str]
    columns: dict[str, ColumnType]

    @property
    def keys(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key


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
    past: Past | None = None
    sequences: dict[str, Listing] = field(default_factory=dict)
    vectors: dict[str, Vector] = field(default_factory=dict)
    # The columns whose values are made canonical. Earlier transforms know theirs as written.
    canonical: list[str] = field(default_factory=list)

    @cached_property
    def features(self) -> list[FeatureSpec]:
        """In the model's order."""
        counters, histories = (self.past.counters, self.past.histories) if self.past else ([], {})
        return [
            *(DenseFeature(own.name, None, self.columns_of(own.name)) for own in self.dense),
            *(
                CounterFeature(name, None, self.columns_of(*key))
                for key in counters
                for name in measure_names(key)
            ),
            *(
                (BagFeature if own.separator else IdFeature)(
                    own.name, own.table, self.columns_of(own.name)
                )
                for own in self.sparse
            ),
            *(
                HistoryFeature(name, own.table, self.columns_of(*own.by))
                for name, own in histories.items()
            ),
            *(VectorFeature(name, None, self.columns_of(name)) for name in self.vectors),
        ]

    @cached_property
    def past_features(self) -> list[str]:
        return [
            own.name for own in self.features if isinstance(own, CounterFeature | HistoryFeature)
        ]

    @cached_property
    def joined(self) -> dict[str, ColumnType]:
        return {name: kind for join in self.joins for name, kind in join.columns.items()}

    @cached_property
    def scalings(self) -> dict[str, Dense]:
        return {own.name: own for own in self.dense}

    @cached_property
    def separators(self) -> dict[str, str]:
        """Of the columns that hold lists."""
        return {own.name: own.separator for own in self.sparse if own.separator}

    @cached_property
    def vector_lengths(self) -> dict[str, int]:
        return {name: len(own.mean) for name, own in self.vectors.items()}

    def columns_of(self, *names: str) -> tuple[str, ...]:
        """The request's columns behind some columns."""
        traced: list[str] = []
        for name in names:
            parts = [key for join in self.joins if name in join.columns for key in join.keys]
            parts += [self.bins[name].column] if name in self.bins else self.crosses.get(name, [])
            parts += [self.time.column] if self.time and name in self.time.features else []
            traced += self.columns_of(*parts) if parts else [name]
        return tuple(dict.fromkeys(traced))

    def joined_by(self, inputs: list[str]) -> list[str]:
        """The joined columns whose keys are all among these."""
        return [name for name in self.joined if set(self.columns_of(name)) <= set(inputs)]

    def as_json(self) -> dict[str, Any]:
        """Later keys are left out while empty, so that a fingerprint stays as it was."""
        later = ("past", "sequences", "vectors", "canonical")
        parts = {
            "time": self.time and self.time.as_json(),
            "past": self.past and self.past.as_json(),
        }
        return {
            key: value for key, value in (asdict(self) | parts).items() if key not in later or value
        }

    def save(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": VERSION, "hash": HASH_NAME, **self.as_json()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "transform.json").write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, folder: "Path | UPath") -> "TransformSpec":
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
            time=raw["time"] and Time.of(raw["time"]),
            crosses=raw["crosses"],
            dense=[Dense(**dense) for dense in raw["dense"]],
            bins={name: Bins(**bins) for name, bins in raw["bins"].items()},
            sparse=[Sparse(**sparse) for sparse in raw["sparse"]],
            tables=[Table(**table) for table in raw["tables"]],
            fingerprint=raw["fingerprint"],
            extends=raw["extends"],
            past=Past.of(raw["past"]) if "past" in raw else None,
            sequences={name: Listing(**own) for name, own in raw.get("sequences", {}).items()},
            vectors={name: Vector(**own) for name, own in raw.get("vectors", {}).items()},
            canonical=raw.get("canonical", []),
        )
