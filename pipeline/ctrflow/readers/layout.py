"""What a reader is asked for, and where it finds that in one file."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ctrflow.config.data import DataConfig, Label
from ctrflow.config.files import FileOptions
from ctrflow.config.outcomes import TaskConfig
from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.readers.sources import Source
from ctrflow.readers.zones import time_of
from ctrflow.schema.features import Outcome
from ctrflow.transform.kinds.sequence import Listing
from ctrflow.transform.spec import ColumnType
from ctrflow.transform.times import Time

MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 20_000
_USUAL_VECTOR = 512  # numbers


@dataclass(frozen=True)
class ReadSpec:
    """The columns to read, and how to understand them."""

    columns: dict[str, ColumnType]
    options: FileOptions
    label: Label | None = None
    weight: str | None = None
    separators: dict[str, str] = field(default_factory=dict)  # of the multi-valued columns
    time: Time | None = None
    needs_time: bool = False
    unneeded: tuple[str, ...] = ()  # listed in `options.columns`, but a file may lack them
    section: str = "data"  # where the config sets `options`
    limited: frozenset[str] = frozenset()  # the columns in which too long a text is a bad row
    tasks: dict[str, TaskConfig] = field(default_factory=dict)  # a file may lack their columns
    position: str | None = None
    # Of the vectors, and the most of the sequences. A vector without one may have any length.
    lengths: Mapping[str, int] = field(default_factory=dict)
    canonical: frozenset[str] = frozenset()  # the columns in which 17.0 is 17, and True is true

    @classmethod
    def for_training(cls, data: DataConfig, kept: Sequence[str] = ()) -> "ReadSpec":
        """`kept` are further columns, which may be derived or come from a side table."""
        more = [data.time.column] if data.time else []
        more += [name for name in kept if name not in (*data.derived, *data.joined)]
        known = (data.label.column, *data.derived, *data.joined)
        more += [name for name in data.past.conditions if name not in known] if data.past else []
        is_joined_by_time = not data.is_dated and any(join.is_dated for join in data.joins)
        return cls(
            columns=column_types(data, data.inputs + more),
            limited=frozenset(data.inputs + more),
            canonical=frozenset(canonical_among(data, data.inputs + more)),
            options=data.file_options(),
            label=data.label,
            weight=data.weight,
            tasks=data.ordered_tasks,
            position=data.position,
            separators=data.separators,
            lengths={name: own.length for name, own in data.sequences.items()},
            time=time_of(data.time) if data.time else None,
            needs_time=bool(data.split.by == "time" or data.past or is_joined_by_time),
        )

    @classmethod
    def for_join(cls, data: DataConfig, index: int) -> "ReadSpec":
        join = data.joins[index]
        return cls(
            columns=column_types(data, [*join.keys, *join.take]),
            limited=frozenset([*join.keys, *join.take]),
            canonical=frozenset(canonical_among(data, [*join.keys, *join.take])),
            options=join.file_options(),
            separators=data.separators,
            section=f"data.joins.{index}",
        )

    def with_those_of(self, header: Sequence[str], optional: dict[str, ColumnType]) -> "ReadSpec":
        """Also reading the optional columns that the header has."""
        present = set(map(folded, header)) - set(map(folded, self.names))
        more = {
            name: kind
            for name, kind in optional.items()
            if name in header or folded(name) in present
        }
        return replace(self, columns=self.columns | more, limited=self.limited | more.keys())

    def as_written(self) -> "ReadSpec":
        """As a transform from before canonical values reads."""
        return replace(self, canonical=frozenset())

    def with_lengths(self, of_vectors: Mapping[str, int]) -> "ReadSpec":
        return replace(self, lengths={**self.lengths, **of_vectors})

    @property
    def kept(self) -> list[str]:
        """The columns that a block has under their own names."""
        label = self.label.column if self.label else None
        return [*filter(None, [label, self.weight]), *self.columns]

    @property
    def names(self) -> list[str]:
        """All that are read."""
        more = [*filter(None, [self.position]), *(own.column for own in self.tasks.values())]
        return list(dict.fromkeys([*self.kept, *more]))

    @property
    def optional(self) -> set[str]:
        """An outcome may have been logged only from some day on."""
        return {own.column for own in self.tasks.values()} - set(self.kept)

    @property
    def numbers(self) -> list[str]:
        label = self.label.column if self.label and self.label.is_number else None
        dense = [name for name, kind in self.columns.items() if kind == "number"]
        texts = {*self.kept, *(own.column for own in self.tasks.values() if not own.is_number)}
        more = [name for name in self.names if name not in texts]
        return [*filter(None, [label, self.weight]), *dense, *more]

    @property
    def lists(self) -> dict[str, str]:
        """The columns that may hold lists, each with the separator of its form as text."""
        vectors = (name for name, kind in self.columns.items() if kind == "vector")
        return self.separators | dict.fromkeys(vectors, "|")

    @property
    def cells_per_row(self) -> int:
        usual = {name: _USUAL_VECTOR for name, kind in self.columns.items() if kind == "vector"}
        return sum(self.lengths.get(name, usual.get(name, 1)) for name in self.names)


def column_types(data: DataConfig, names: list[str]) -> dict[str, ColumnType]:
    roles: dict[ColumnType, Iterable[str]] = {
        "number": data.dense,
        "integer": data.integer,
        "vector": data.vectors,
    }
    types = {name: kind for kind, own in roles.items() for name in own}
    return {name: types.get(name, "text") for name in names}


def canonical_among(data: DataConfig, names: Iterable[str]) -> list[str]:
    """The time keeps its spelling, which its format may depend on."""
    return sorted({*names} - {*data.vectors, data.time.column if data.time else ""})


def canonical_columns(data: DataConfig) -> list[str]:
    """Of a new transform."""
    keys = (key for join in data.joins for key in join.keys)
    return canonical_among(data, [*data.inputs, *data.joined, *keys])


def outcomes_of(data: DataConfig) -> list[Outcome]:
    return [
        Outcome(
            name=name,
            definition=own.model_dump(include={"column", "above", "positive"}),
            **own.model_dump(include={"task", "weight", "given"}),
        )
        for name, own in data.ordered_tasks.items()
    ]


def listings(data: DataConfig) -> dict[str, Listing]:
    return {
        name: Listing(own.of, own.length, own.of in data.integer)
        for name, own in data.sequences.items()
    }


@dataclass(frozen=True)
class FileLayout:
    """One file's format, as detected when the run is planned."""

    format: Literal["text", "jsonl", "parquet", "split_binary", "empty", "other"]
    header: list[str] = field(default_factory=list)
    positions: dict[str, int] = field(default_factory=dict)  # in `header`, of the spec's columns
    constants: dict[str, str] = field(default_factory=dict)  # from the path; "" for an absent one
    encoding: str = "utf-8"
    carriage_returns: bool = False  # lines end with CR alone
    separator: str = ""
    decimal: str = "."
    has_thousands: bool = False  # a number such as 1,250.5 shows that marks group them
    start: int = 0  # where the rows begin, in bytes of UTF-8
    types: dict[str, str] = field(default_factory=dict)  # of JSON values, where they are uniform
    nested: dict[str, list[str]] = field(default_factory=dict)  # the keys to a JSON object's field
    unseen: list[str] = field(default_factory=list)  # the columns that JSON's first lines lack


@dataclass(frozen=True)
class InputFile:
    source: Source
    layout: FileLayout
    day: str | None = None  # if its path is dated


# By `train`, `valid`, `test`, `joins.N`, `model_size` and `vocabulary.TABLE`.
Inputs = dict[str, list[InputFile]]


def folded(name: str) -> str:
    """A column's name without what people vary: case, padding, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def match_columns(
    header: Sequence[str], spec: ReadSpec, origin: Source | str, hint: str = ""
) -> tuple[dict[str, int], dict[str, str]]:
    """Each requested column's position in the header, or else its value from the file's path."""
    by_folded: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        by_folded.setdefault(folded(name), []).append(position)
    from_path = origin.partition_values if isinstance(origin, Source) else {}
    from_path = {folded(name): value for name, value in from_path.items()} | from_path
    names = spec.names
    positions, constants, absent = {}, {}, []
    for name in names:
        alike = by_folded.get(folded(name), [])
        found = [at for at in alike if header[at] == name]
        found = found or [at for at in alike if header[at] not in names]
        if len(found) > 1:
            raise UserError(
                f"{origin} has {len(found)} columns called {name} (numbers "
                f"{listed(at + 1 for at in found)}). Rename all but one."
            )
        if found:
            positions[name] = found[0]
        elif (value := from_path.get(name, from_path.get(folded(name)))) is not None:
            constants[name] = value
        elif name in spec.optional or name in spec.options.optional_columns:
            constants[name] = ""
        else:
            absent.append(name)
    if absent:
        if isinstance(origin, Source):
            header = list(dict.fromkeys([*header, *origin.partition_values]))
            if not origin.part and (positions or constants):
                hint += (
                    f" If only some files lack it, list it under {spec.section}.optional_columns."
                )
            origin = origin.part.table if origin.part else origin
        taken = {*map(folded, positions), *map(folded, constants)}
        unused = [name for name in header if folded(name) not in taken]
        raise UserError(
            f"{origin} has no column {listed(absent)}.{nearest(absent[0], unused)} Its columns are "
            f"{listed((quoted(name, 30) for name in header), 20)}.{hint}"
        )
    return positions, constants
