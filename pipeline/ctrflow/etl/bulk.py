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
    plain_text,
    spread,
    to_bags,
    to_numpy,
    to_texts,
    with_dictionary,
)
from ctrflow.errors import UserError, quoted
from ctrflow.readers.cells import SECONDS
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.past import value_hashes
from ctrflow.transform.saved import SavedTransform, ids_of
from ctrflow.transform.spec import CROSS_SEPARATOR, Table, TransformSpec
from ctrflow.transform.texts import Array, Texts
from ctrflow.transform.values import PADDING, time_feature

Columns = dict[str, pa.Array]
_HOURS_AND_DAYS = ["", *map(str, range(24))]


def columns_of(batch: pa.RecordBatch) -> Columns:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def split_bags(cells: pa.Array, separator: str) -> tuple[pa.Array, Array]:
    """All items of multi-valued cells, and how many each cell has. One without any gets ""."""
    lists = pc.split_pattern(cells, separator)
    items = pc.ascii_trim(lists.flatten(), PADDING)
    offsets = to_numpy(lists.offsets)
    owners = np.repeat(np.arange(len(cells)), np.diff(offsets))
    keep = to_numpy(pc.not_equal(items, "")).copy()
    lengths = np.bincount(owners[keep], minlength=len(cells))
    keep[offsets[:-1][lengths == 0]] = True
    return items.filter(keep), np.maximum(lengths, 1)


def crossed(parts: list[pa.DictionaryArray]) -> pa.DictionaryArray:
    if len(parts) == 1:
        return parts[0]
    return from_plain_text(pc.binary_join_element_wise(*map(plain_text, parts), CROSS_SEPARATOR))


def hashes_of(column: pa.DictionaryArray) -> Array:
    return spread(value_hashes(to_texts(column.dictionary)), column)


def _filled(brought: pa.Array | None, found: pa.Array) -> pa.Array:
    """A joined column as the rows bring it, and from the side table where they do not."""
    if brought is None:
        return found
    if pa.types.is_dictionary(found.type):
        return from_plain_text(pc.coalesce(plain_text(brought), plain_text(found)))
    return pc.if_else(pc.is_nan(brought), found, brought)


class BulkTransform(SavedTransform):
    def __init__(self, folder: Path, *, uses_kernels: bool = False) -> None:
        super().__init__(folder)
        self._uses_kernels = uses_kernels

    def derive(
        self,
        rows: pa.RecordBatch,
        unmatched: Counter[int] | None = None,
        known: Mapping[str, pa.Array] | None = None,
    ) -> Columns:
        """Add the joined, time and crossed columns.

        `unmatched` counts, by join, the rows whose key the side table lacks. `known` replaces
        joined columns by those of the rows' own time.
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
                    found = pa.array(spread(values[matches], keys))
                columns[name] = known[name] if name in known else _filled(columns.get(name), found)
        for name, feature in self.spec.time.features.items() if self.spec.time else ():
            numbers = time_feature(to_numpy(columns[SECONDS]), feature).astype(np.int32)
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
        """The dense features as float32, and the sparse ones as ids or lists of ids."""
        values = self.values(BulkColumns(self, columns))
        return {name: from_values(own) for name, own in values.items()}

    def ids(self, table: Table, texts: Texts) -> Array:
        vocabulary = self.vocabularies[table.name]
        if self._uses_kernels:
            from ctrflow.etl import lookup_kernels

            found = lookup_kernels.find(vocabulary, texts, hashes := lookup_kernels.hashes(texts))
        else:
            found = vocabulary.find(texts, hashes := texts.hashes())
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

    def ids(self, feature: FeatureSpec) -> Array:
        column = self.columns[feature.name]
        return spread(self._ids(feature, column.dictionary), column)

    def id_lists(self, feature: FeatureSpec) -> Bags:
        column = self.columns[feature.name]
        items, lengths = split_bags(column.dictionary, self.spec.separators[feature.name])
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
