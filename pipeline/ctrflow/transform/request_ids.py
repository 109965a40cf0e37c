"""From a request's texts to ids: by a dict for a small vocabulary, or else by its mapped index."""

from collections.abc import Mapping
from itertools import accumulate, chain, pairwise, repeat

import numpy as np

from .ids import MISSING_ID, UNKNOWN_ID
from .saved import SavedTransform, ids_of
from .texts import Array, Texts
from .vocabulary import FEW_TEXTS

_DICT_BYTES_PER_VALUE = 120  # beside its text
_MOST_BYTES_OF_A_DICT, _MOST_BYTES = 4 << 20, 32 << 20
_UNSURE = -1


class IdFinder:
    def __init__(self, transform: SavedTransform) -> None:
        self._transform, tables = transform, transform.vocabularies
        self._dicts: dict[str, tuple[dict[bytes, int], int]] = {}  # each with the id of other texts
        left = _MOST_BYTES
        for name in sorted(tables, key=lambda name: len(tables[name].values)):
            values, buckets = tables[name].values, transform.tables[name].buckets
            size = _DICT_BYTES_PER_VALUE * len(values) + len(values.data)
            if size <= min(_MOST_BYTES_OF_A_DICT, left):
                left -= size
                numbered = enumerate(values.take(np.arange(len(values))), UNKNOWN_ID + buckets)
                ids = {text: own for own, text in numbered} | {b"": MISSING_ID}
                self._dicts[name] = ids, UNKNOWN_ID if buckets == 1 else _UNSURE
        features = [own for own in transform.spec.sparse if own.table in tables]
        self._small = {own.name: own.table for own in features if own.table in self._dicts}
        self._large = {own.name: own.table for own in features if own.table not in self._dicts}

    def find(self, columns: Mapping[str, list[bytes]]) -> dict[str, Array]:
        """The ids of each column that has a vocabulary."""
        found: dict[str, Array] = {}
        for tables, find in ((self._small, self._in_dicts), (self._large, self._in_indexes)):
            if cells := [columns[name] for name in tables]:
                ends = list(accumulate(map(len, cells), initial=0))
                ids = find(cells, ends)
                found.update(zip(tables, [ids[a:b] for a, b in pairwise(ends)], strict=True))
        return found

    def _in_dicts(self, cells: list[list[bytes]], ends: list[int]) -> Array:
        dicts = [self._dicts[table] for table in self._small.values()]
        found = (
            map(d.get, own, repeat(other)) for (d, other), own in zip(dicts, cells, strict=True)
        )
        ids = np.fromiter(chain.from_iterable(found), np.int64, ends[-1])
        if len(places := np.flatnonzero(ids == _UNSURE)):  # which hash into buckets
            flat = list(chain.from_iterable(cells))
            texts = Texts.of([flat[at] for at in places.tolist()])
            buckets = self._buckets(self._small, ends)[places]
            ids[places] = ids_of(texts.lengths == 0, texts.hashes(), ids[places], buckets)
        return ids

    def _in_indexes(self, cells: list[list[bytes]], ends: list[int]) -> Array:
        """The texts of all columns hash at once."""
        texts = Texts.of(list(chain.from_iterable(cells)))
        hashes, found = texts.hashes(), np.empty(len(texts), np.int64)
        for table, own, (start, end) in zip(
            self._large.values(), cells, pairwise(ends), strict=True
        ):
            vocabulary, span = self._transform.vocabularies[table], slice(start, end)
            if len(own) <= FEW_TEXTS:
                found[span] = vocabulary.find_few(own, hashes[span].tolist())
            else:
                column = Texts(texts.offsets[start : end + 1], texts.data)
                found[span] = vocabulary.find(column, hashes[span])
        return ids_of(texts.lengths == 0, hashes, found, self._buckets(self._large, ends))

    def _buckets(self, tables: dict[str, str], ends: list[int]) -> Array:
        counts = [self._transform.tables[table].buckets for table in tables.values()]
        return np.array(counts).repeat(np.diff(ends))
