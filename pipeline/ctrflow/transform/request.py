"""Raw columns to the model's inputs, for a request of a few rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .bags import Bags
from .features import FeatureSpec, Values
from .inputs import Inputs, as_tensors, pack
from .kinds.dense import DenseColumns
from .kinds.sequence import Listing
from .past import value_hashes
from .request_cells import CellReader, Request, bad_cell
from .request_ids import IdFinder
from .saved import SavedTransform
from .spec import CROSS_SEPARATOR, Table, TransformError, TransformSpec
from .texts import Array, Texts
from .times import Time


@dataclass(frozen=True)
class _RequestColumns:
    transform: SavedTransform
    columns: dict[str, Any]
    looked_up: dict[str, Array]  # the ids of each column that has a vocabulary
    lengths: dict[str, Array]  # of each list

    @property
    def spec(self) -> TransformSpec:
        return self.transform.spec

    def numbers(self, column: str) -> Array:
        numbers: Array = self.columns[column]
        return numbers

    def vectors(self, column: str) -> Array:
        return np.asarray(self.columns[column])

    def ids(self, feature: FeatureSpec) -> Array:
        if (ids := self.looked_up.get(feature.name)) is not None:
            return ids
        table = self.transform.tables[str(feature.table)]
        return _identity_ids(feature.name, table, self.columns[feature.name])

    def id_lists(self, feature: FeatureSpec) -> Bags:
        return Bags.of(self.looked_up[feature.name], self.lengths[feature.name])

    def history(self, feature: FeatureSpec) -> Bags:
        listed = self.columns[feature.name]
        distinct, places = np.unique(listed.ids, return_inverse=True)
        ids = self.transform.ids_of_hashes(str(feature.table), distinct)
        return Bags(ids[places], listed.offsets)


class RequestTransform(SavedTransform):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._cells, self._ids = CellReader(self.spec), IdFinder(self)
        self._dense = DenseColumns(self.spec.dense)
        self._others = [own for own in self.spec.features if own.name not in self.spec.scalings]
        self._separators = {name: own.encode() for name, own in self.spec.separators.items()}

    def __call__(
        self, request: Request, known: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        return as_tensors(self.encode(request, known), Bags.packed)

    def encode(self, request: Request, known: Mapping[str, Any] | None = None) -> Inputs:
        """`known` has joined columns and the past's features as of the rows' own time."""
        columns = self._cells.read(request)
        if len(counts := {len(column) for column in columns.values()}) > 1:
            raise TransformError(f"the columns differ in length: {sorted(counts)}.")
        return pack(self.places, self._values(columns, known or {}, counts.pop()))

    def encode_items(self, request: Request, rows: int, shared: Collection[str] = ()) -> Inputs:
        """A column of the context has one value, and what follows from such alone is done once.

        The lists among the `shared` features are given in the first row only.
        """
        values = self._values(self._cells.read(request), {}, rows)
        for name, own in values.items():
            if len(own) < rows and self.places[name].column is None:
                if isinstance(own, Bags) and name in shared:
                    values[name] = Bags(own.ids, np.pad(own.offsets, (0, rows - 1), "edge"))
                else:
                    values[name] = own[np.zeros(rows, np.int64)]
        return pack(self.places, values, rows)

    def _values(
        self, columns: dict[str, Any], known: Mapping[str, Any], rows: int
    ) -> dict[str, Values]:
        self._derive(columns, known)
        lengths = {}
        for name, separator in self._separators.items():
            listing = self.spec.sequences.get(name)
            columns[name], lengths[name] = _items(columns[name], separator, listing)
        raw = _RequestColumns(self, columns, self._ids.find(columns), lengths)
        return {own.name: own.encode(raw) for own in self._others} | self._dense.apply(
            columns, rows
        )

    def _derive(self, columns: dict[str, Any], known: Mapping[str, Any]) -> None:
        for join, side in zip(self.spec.joins, self.side_tables, strict=True):
            rows = side.rows(Texts.of(_crossed([columns[key] for key in join.keys])))
            for name, values in side.columns.items():
                found = values.take(rows) if isinstance(values, Texts) else values[rows]
                columns[name] = known[name] if name in known else _filled(columns.get(name), found)
        if time := self.spec.time:
            seconds = _seconds(time, columns[time.column])
            for name, feature in time.features.items():
                numbers = time.feature(seconds, feature).tolist()
                columns[name] = [b"%d" % number if number >= 0 else b"" for number in numbers]
        for name, parts in self.spec.crosses.items():
            columns[name] = _crossed([columns[part] for part in parts])
        if self.snapshot and self.spec.past:
            keys = self.spec.past.key_columns
            columns |= self.snapshot.look_up({n: value_hashes(Texts.of(columns[n])) for n in keys})
        columns |= known


def _alike(*columns: list[bytes]) -> list[list[bytes]]:
    """Repeats a context's single value, to the length of the items' columns."""
    rows = max(map(len, columns))
    return [own if len(own) == rows else own * rows for own in columns]


def _crossed(parts: list[list[bytes]]) -> list[bytes]:
    if len(parts) == 1:
        return parts[0]
    separator = CROSS_SEPARATOR.encode()
    return [separator.join(row) if all(row) else b"" for row in zip(*_alike(*parts), strict=True)]


def _filled(brought: Any, found: Any) -> Any:
    """A joined column as the request brings it, and from the side table where it does not."""
    if brought is None:
        return found
    if isinstance(found, list):
        return [own or other for own, other in zip(*_alike(brought, found), strict=True)]
    return np.where(np.isnan(brought), np.asarray(found), brought)


def _items(
    cells: list[bytes], separator: bytes, listing: Listing | None
) -> tuple[list[bytes], Array]:
    """All items of multi-valued cells, and how many each cell has. One without any gets b""."""
    bags = [
        listing.items(cell, separator)
        if listing
        else [value for part in cell.split(separator) if (value := part.strip())]
        for cell in cells
    ]
    bags = [bag or [b""] for bag in bags]
    return list(chain.from_iterable(bags)), np.array([len(bag) for bag in bags], np.int64)


def _seconds(time: Time, texts: list[bytes]) -> Array:
    distinct = {own: own.decode(errors="replace") for own in dict.fromkeys(texts)}
    parsed = dict(zip(distinct, time.parse(list(distinct.values())).tolist(), strict=True))
    for text in (text for text, seconds in parsed.items() if text and np.isnan(seconds)):
        raise bad_cell(time.column, texts, text, time.problem(distinct[text]))
    return np.array([parsed[text] for text in texts])


def _identity_ids(column: str, table: Table, texts: list[bytes]) -> Array:
    for text in texts:
        if not text.isdigit() or int(text) >= table.rows:
            raise TransformError(
                f"column {column} holds the id {text[:60].decode(errors='replace')!r}, but its "
                f"ids run from 0 to {table.rows - 1}."
            )
    return np.array([int(text) for text in texts], np.int64)
