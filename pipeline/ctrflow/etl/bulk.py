"""The saved transform, applied to blocks of rows with Arrow.

`transform.request` does the same for a few rows without Arrow, and each export compares the two.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import (
    from_texts,
    from_values,
    plain_text,
    spread,
    to_numpy,
    to_texts,
    with_dictionary,
)
from ctrflow.errors import UserError, quoted
from ctrflow.readers.cells import SECONDS
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import FeatureSpec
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


class BulkTransform(SavedTransform):
    def __init__(self, folder: Path, *, uses_kernels: bool = False) -> None:
        super().__init__(folder)
        self._uses_kernels = uses_kernels

    def derive(self, rows: pa.RecordBatch) -> Columns:
        """Add the joined, time and crossed columns."""
        columns = columns_of(rows)
        for join, side in zip(self.spec.joins, self.side_tables, strict=True):
            keys = columns[join.key]
            matches = side.rows(to_texts(keys.dictionary))
            for name, values in side.columns.items():
                if isinstance(values, Texts):
                    texts = from_texts(values).take(matches).cast(pa.string())
                    columns[name] = with_dictionary(keys, texts)
                else:
                    columns[name] = pa.array(spread(values[matches], keys))
        for name, feature in self.spec.time.features.items() if self.spec.time else ():
            numbers = time_feature(to_numpy(columns[SECONDS]), feature).astype(np.int32)
            columns[name] = pa.DictionaryArray.from_arrays(numbers + 1, _HOURS_AND_DAYS)
        for name, parts in self.spec.crosses.items():
            texts = [plain_text(columns[part]) for part in parts]
            crossed = pc.binary_join_element_wise(*texts, CROSS_SEPARATOR)
            columns[name] = crossed.fill_null("").dictionary_encode()
        return columns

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
        return ids_of(texts, hashes, found, table.buckets)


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

    def _ids(self, feature: FeatureSpec, texts: pa.Array) -> Array:
        table = self.transform.tables[str(feature.table)]
        if table.kind == "identity":
            return _identity_ids(feature.name, table, texts)
        ids = self.transform.ids(table, to_texts(texts))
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
