"""The saved transform, applied to blocks of rows with Arrow.

`transform.request` does the same for a few rows without Arrow, and each export compares the two.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import (
    from_plain_text,
    from_texts,
    from_values,
    map_in_python,
    plain_text,
    spread,
    to_bags,
    to_matrix,
    to_numpy,
    to_texts,
    with_dictionary,
)
from ctrflow.errors import UserError, quoted
from ctrflow.etl import windowed_lookup
from ctrflow.etl.column_steps import column_steps
from ctrflow.readers.cells import SECONDS
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.kinds.sequence import BRACKETED_PATTERN, Listing, unbracketed
from ctrflow.transform.past import value_hashes
from ctrflow.transform.saved import SavedTransform, ids_of
from ctrflow.transform.spec import CROSS_SEPARATOR, Table, TransformSpec
from ctrflow.transform.texts import Array, Texts
from ctrflow.transform.values import INTEGER_PATTERN, PADDING

Columns = dict[str, pa.Array]
_HOURS_AND_DAYS = ["", *map(str, range(24))]


def columns_of(batch: pa.RecordBatch) -> Columns:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def split_bags(
    cells: pa.Array, separator: str, listing: Listing | None = None
) -> tuple[pa.Array, Array]:
    """All items of multi-valued cells, and how many each cell has. One without any gets ""."""
    if listing and pc.match_substring_regex(cells, BRACKETED_PATTERN).true_count:
        cells = map_in_python(cells, lambda text: unbracketed(text, separator), cells.type)
    lists = pc.split_pattern(cells, separator)
    items = pc.ascii_trim(lists.flatten(), PADDING)
    offsets = to_numpy(lists.offsets)
    owners = np.repeat(np.arange(len(cells)), np.diff(offsets))
    keep = to_numpy(pc.not_equal(items, "")).copy()
    lengths = np.bincount(owners[keep], minlength=len(cells))
    if listing:
        keep &= np.cumsum(lengths)[owners] - np.cumsum(keep) < listing.length
        lengths = np.minimum(lengths, listing.length)
    keep[offsets[:-1][lengths == 0]] = True
    items = items.filter(keep)
    if listing and listing.is_integer:
        items = pc.replace_substring_regex(items, INTEGER_PATTERN, r"\1\2")
        items = pc.if_else(pc.equal(items, "-0"), "0", items)
    return items, np.maximum(lengths, 1)


def crossed(parts: list[pa.DictionaryArray]) -> pa.DictionaryArray:
    if len(parts) == 1:
        return parts[0]
    return from_plain_text(pc.binary_join_element_wise(*map(plain_text, parts), CROSS_SEPARATOR))


def hashes_of(column: pa.DictionaryArray) -> Array:
    return spread(value_hashes(to_texts(column.dictionary)), column)


def _filled(brought: pa.Array | None, found: pa.Array, vectors: Array | None) -> pa.Array:
    """A joined column as the rows bring it, and from the side table where they do not."""
    if brought is None:
        return found
    if vectors is not None:
        matrix = to_matrix(brought)
        return from_values(np.where(np.isnan(matrix), vectors[to_numpy(found)], matrix))
    if pa.types.is_dictionary(found.type):
        return from_plain_text(pc.coalesce(plain_text(brought), plain_text(found)))
    return pc.if_else(pc.is_nan(brought), found, brought)


class BulkTransform(SavedTransform):
    def __init__(
        self, folder: Path, *, uses_kernels: bool = False, vocabulary_room: int | None = None
    ) -> None:
        """Vocabularies of more than `vocabulary_room` bytes in all are read a window at a time."""
        super().__init__(folder)
        self.steps = column_steps(uses_kernels=uses_kernels)
        mapped = sum(map(windowed_lookup.mapped_bytes, self.vocabularies.values()))
        fits = vocabulary_room is None or mapped <= vocabulary_room
        self._find = self.steps.find if fits else windowed_lookup.find

    def derive(
        self,
        rows: pa.RecordBatch,
        unmatched: Counter[int] | None = None,
        known: Mapping[str, pa.Array] | None = None,
    ) -> Columns:
        """Add the joined, time and crossed columns.

        `unmatched` counts, by join, the rows whose key the side table lacks. `known` replaces
        joined columns by those of the rows' own time. A joined vector is given as its number in
        `joined_vectors`, unless the rows bring it.
        """
        columns, known = columns_of(rows), known or {}
        for at, (join, side) in enumerate(zip(self.spec.joins, self.side_tables, strict=True)):
            keys = crossed([columns[key] for key in join.keys])
            matches = side.rows(texts := to_texts(keys.dictionary))
            if unmatched is not None and join.columns.keys() - columns.keys():
                lacks = (matches == len(side.keys.values)) & (texts.lengths > 0)
                unmatched[at] += int(np.count_nonzero(spread(lacks, keys)))
            for name, values in side.columns.items():
                if isinstance(values, Texts):
                    found = with_dictionary(
                        keys, from_texts(values).take(matches).cast(pa.string())
                    )
                else:
                    own = values.indices if isinstance(values, IndexedRows) else values
                    found = pa.array(spread(own[matches], keys))
                found = _filled(columns.get(name), found, self.joined_vectors.get(name))
                columns[name] = known.get(name, found)
        if time := self.spec.time:
            for name, feature in time.features.items():
                numbers = time.feature(to_numpy(columns[SECONDS]), feature).astype(np.int32)
                columns[name] = pa.DictionaryArray.from_arrays(numbers + 1, _HOURS_AND_DAYS)
        for name, parts in self.spec.crosses.items():
            columns[name] = crossed([columns[part] for part in parts])
        return columns

    def look_back(self, columns: Columns) -> Columns:
        """The counters and histories in an export's snapshot."""
        if not (self.snapshot and self.spec.past):
            return {}
        hashes = {name: hashes_of(columns[name]) for name in self.spec.past.key_columns}
        return {name: from_values(own) for name, own in self.snapshot.look_up(hashes).items()}

    def encode(self, columns: Mapping[str, pa.Array]) -> Columns:
        """The dense features as float32, and the sparse ones as ids or lists of ids.

        A joined vector stays a number.
        """
        raw, scalings = BulkColumns(self, columns), self.spec.scalings

        def encoded(feature: FeatureSpec) -> pa.Array:
            if feature.name in scalings:
                return pa.array(
                    self.steps.scaled(scalings[feature.name], raw.numbers(feature.name))
                )
            values = feature.encode(raw)
            return columns[feature.name] if isinstance(values, IndexedRows) else from_values(values)

        return {feature.name: encoded(feature) for feature in self.spec.features}

    def ids(self, table: Table, texts: Texts) -> Array:
        hashes = self.steps.hashes(texts)
        found = self._find(self.vocabularies[table.name], texts, hashes)
        return ids_of(texts.lengths == 0, hashes, found, table.buckets)


@dataclass(frozen=True)
class BulkColumns:
    """Each text is looked up once, however many rows have it."""

    transform: BulkTransform
    columns: Mapping[str, pa.Array]

    @property
    def spec(self) -> TransformSpec:
        return self.transform.spec

    def numbers(self, column: str) -> Array:
        return to_numpy(self.columns[column])

    def vectors(self, column: str) -> Array | IndexedRows:
        if pa.types.is_integer((own := self.columns[column]).type):
            return IndexedRows(self.transform.joined_vectors[column], to_numpy(own))
        return to_matrix(own)

    def ids(self, feature: FeatureSpec) -> Array:
        column = self.columns[feature.name]
        ids = self._ids(feature, column.dictionary)
        return self.transform.steps.spread(ids, to_numpy(column.indices))

    def id_lists(self, feature: FeatureSpec) -> Bags:
        column = self.columns[feature.name]
        separator, listing = (
            self.spec.separators[feature.name],
            self.spec.sequences.get(feature.name),
        )
        items, lengths = split_bags(column.dictionary, separator, listing)
        return Bags.of(self._ids(feature, items), lengths)[to_numpy(column.indices)]

    def history(self, feature: FeatureSpec) -> Bags:
        column, table = self.columns[feature.name], self.transform.tables[str(feature.table)]
        is_shared = pa.types.is_dictionary(column.type)  # by the rows of one key and period
        lists = to_bags(column.dictionary if is_shared else column)
        items = pa.array(lists.ids).dictionary_encode()
        ids = self.transform.ids_of_hashes(table.name, to_numpy(items.dictionary))
        bags = Bags(spread(_narrowed(ids, table), items), lists.offsets)
        return bags[to_numpy(column.indices)] if is_shared else bags

    def _ids(self, feature: FeatureSpec, texts: pa.Array) -> Array:
        table = self.transform.tables[str(feature.table)]
        if table.kind == "identity":
            return _identity_ids(feature.name, table, texts)
        return _narrowed(self.transform.ids(table, to_texts(texts)), table)


def _narrowed(ids: Array, table: Table) -> Array:
    return ids.astype(np.int32 if table.rows <= 1 << 31 else np.int64)


def _identity_ids(column: str, table: Table, values: pa.Array) -> Array:
    is_id = pc.match_substring_regex(values, "^[0-9]{1,18}$")
    ids = to_numpy(pc.if_else(is_id, values, "-1").cast(pa.int64()))
    for at in np.flatnonzero((ids < 0) | (ids >= table.rows))[:1]:
        raise UserError(
            f"column {column} holds the id {quoted(values[at])}, but its ids run from 0 to "
            f"{table.rows - 1}. Encode the rows as the training data was."
        )
    return ids
