"""Raw columns to the model's inputs, for a request of a few rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np

from .bags import Bags
from .features import FeatureSpec
from .inputs import Inputs, as_tensors, pack
from .kinds.sequence import Listing
from .kinds.vector import partly_finite
from .past import value_hashes
from .saved import SavedTransform, ids_of
from .spec import CROSS_SEPARATOR, LONGEST_TEXT_BYTES, Table, TransformError, TransformSpec
from .texts import Array, Texts
from .values import canonical_integer, parse_time, time_feature

_SMALL_VOCABULARY = 2048  # values. A dict finds them faster, but takes 100 bytes for each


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
        self._small_vocabularies = {
            name: {own.values[place]: place for place in range(len(own.values))}
            for name, own in self.vocabularies.items()
            if len(own.values) <= _SMALL_VOCABULARY
        }
        self._separators = {name: own.encode() for name, own in self.spec.separators.items()}

    def __call__(
        self, request: Mapping[str, Array], known: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        return as_tensors(self.encode(request, known), Bags.packed)

    def encode(
        self, request: Mapping[str, Array], known: Mapping[str, Any] | None = None
    ) -> Inputs:
        """A column is float32 or UTF-8 bytes. A missing value is NaN or b"".

        `known` replaces joined columns and the past's features, by those of the rows' own time.
        """
        columns = self._read(request)
        self._derive(columns, known or {})
        lengths = {}
        for name, separator in self._separators.items():
            listing = self.spec.sequences.get(name)
            columns[name], lengths[name] = _items(columns[name], separator, listing)
        raw = _RequestColumns(self, columns, self._look_up(columns), lengths)
        return pack(self.places, self.values(raw))

    def _read(self, request: Mapping[str, Array]) -> dict[str, Any]:
        markers = {marker.encode() for marker in self.spec.missing}
        numeric_markers = [np.float32(number) for number in numbers_among(self.spec.missing)]
        columns: dict[str, Any] = {}
        brought = {name: kind for name, kind in self.spec.joined.items() if name in request}
        for name, kind in (self.spec.inputs | brought).items():
            if kind == "vector":
                columns[name] = _vectors(name, request[name], self.spec.vector_lengths[name])
                continue
            values = request[name].reshape(-1)
            if kind == "number":
                for marker in numeric_markers:
                    values = np.where(values == marker, np.float32("nan"), values)
                columns[name] = values
                continue
            texts = [value.strip() for value in values.tolist()]
            if max(map(len, texts), default=0) > LONGEST_TEXT_BYTES:
                _refuse_long_texts(name, texts, self._separators.get(name))
            if markers:
                texts = [b"" if text in markers else text for text in texts]
            columns[name] = [_integer(name, text) for text in texts] if kind == "integer" else texts
        if len(counts := {len(column) for column in columns.values()}) > 1:
            raise TransformError(f"the columns differ in length: {sorted(counts)}.")
        return columns

    def _derive(self, columns: dict[str, Any], known: Mapping[str, Any]) -> None:
        for join, side in zip(self.spec.joins, self.side_tables, strict=True):
            rows = side.rows(Texts.of(_crossed([columns[key] for key in join.keys])))
            for name, values in side.columns.items():
                found = [values[row] for row in rows] if isinstance(values, Texts) else values[rows]
                columns[name] = known[name] if name in known else _filled(columns.get(name), found)
        if time := self.spec.time:
            seconds = np.array([_time(time.column, t, time.format) for t in columns[time.column]])
            for name, feature in time.features.items():
                numbers = time_feature(seconds, feature).tolist()
                columns[name] = [b"%d" % number if number >= 0 else b"" for number in numbers]
        for name, parts in self.spec.crosses.items():
            columns[name] = _crossed([columns[part] for part in parts])
        if self.snapshot and self.spec.past:
            keys = self.spec.past.key_columns
            columns |= self.snapshot.look_up({n: value_hashes(Texts.of(columns[n])) for n in keys})
        columns |= known

    def _look_up(self, columns: dict[str, Any]) -> dict[str, Array]:
        """The ids of the columns that have a vocabulary. All their texts hash at once."""
        features = [own for own in self.spec.sparse if own.table in self.vocabularies]
        cells = [columns[feature.name] for feature in features]
        texts, counts = Texts.of(list(chain.from_iterable(cells))), list(map(len, cells))
        spans = list(pairwise(accumulate(counts, initial=0)))
        hashes, found = texts.hashes(), np.empty(len(texts), np.int64)
        for feature, own, (start, end) in zip(features, cells, spans, strict=True):
            if (places := self._small_vocabularies.get(feature.table)) is not None:
                found[start:end] = np.fromiter(map(places.get, own, repeat(-1)), np.int64, len(own))
            else:
                column = Texts(texts.offsets[start : end + 1], texts.data)
                found[start:end] = self.vocabularies[feature.table].find(column, hashes[start:end])
        buckets = np.array([self.tables[feature.table].buckets for feature in features], np.int64)
        ids = ids_of(texts.lengths == 0, hashes, found, buckets.repeat(counts))
        return {own.name: ids[start:end] for own, (start, end) in zip(features, spans, strict=True)}


def _crossed(parts: list[list[bytes]]) -> list[bytes]:
    if len(parts) == 1:
        return parts[0]
    separator = CROSS_SEPARATOR.encode()
    return [separator.join(row) if all(row) else b"" for row in zip(*parts, strict=True)]


def _filled(brought: Any, found: Any) -> Any:
    """A joined column as the request brings it, and from the side table where it does not."""
    if brought is None:
        return found
    if isinstance(found, list):
        return [own or other for own, other in zip(brought, found, strict=True)]
    return np.where(np.isnan(brought), np.asarray(found), brought)


def _vectors(column: str, values: Array, length: int) -> Array:
    if values.shape[1:] != (length,):
        raise TransformError(
            f"column {column} takes {length} numbers a row, not {values.shape[1:]}."
        )
    for row in np.flatnonzero(partly_finite(values))[:1]:
        raise TransformError(
            f"row {row + 1}: column {column} holds a NaN or an infinity among its numbers. For a "
            "missing vector, send NaN throughout."
        )
    return values


def _refuse_long_texts(column: str, cells: list[bytes], separator: bytes | None) -> None:
    for row, cell in enumerate(cells):
        size = max(len(item.strip()) for item in cell.split(separator)) if separator else len(cell)
        if size > LONGEST_TEXT_BYTES:
            raise TransformError(
                f"row {row + 1}: column {column} holds {'an item' if separator else 'a value'} of "
                f"{size:,} bytes, and the limit is {LONGEST_TEXT_BYTES:,}. Shorten or hash it."
            )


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


def numbers_among(markers: list[str]) -> list[float]:
    """The markers of missing values that are numbers, such as -999."""
    numbers = []
    for marker in markers:
        try:
            numbers.append(float(marker))
        except ValueError:
            continue
    return numbers


def _integer(column: str, text: bytes) -> bytes:
    number = canonical_integer(text.decode(errors="replace")) if text else ""
    if number is None:
        raise TransformError(f"column {column} holds {text[:60]!r}, which is not an integer.")
    return number.encode()


def _time(column: str, text: bytes, pattern: str) -> float:
    seconds = parse_time(text.decode(errors="replace"), pattern)
    if text and np.isnan(seconds):
        raise TransformError(f"column {column} holds {text[:60]!r}, not a time in {pattern} form.")
    return seconds


def _identity_ids(column: str, table: Table, texts: list[bytes]) -> Array:
    for text in texts:
        if not text.isdigit() or int(text) >= table.rows:
            raise TransformError(
                f"column {column} holds the id {text[:60].decode(errors='replace')!r}, but its "
                f"ids run from 0 to {table.rows - 1}."
            )
    return np.array([int(text) for text in texts], np.int64)
