"""From a request's texts to ids."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np

from .saved import SavedTransform, ids_of
from .shared_index import BYTES_PER_VALUE, SharedIndex
from .texts import Array, Texts
from .vocabulary import FEW_TEXTS

_MOST_SHARED_BYTES = 32 << 20
_TEXTS_AT_ONCE = 13_000  # larger arrays leave the cache, and the allocator returns their pages


class IdFinder:
    """The smallest vocabularies share an index, since NumPy's calls take a request's time."""

    def __init__(self, transform: SavedTransform) -> None:
        self._vocabularies = tables = transform.vocabularies
        sizes = {n: BYTES_PER_VALUE * len(v.values) + len(v.values.data) for n, v in tables.items()}
        totals = accumulate(sorted(sizes.values()))
        by_size = zip(sorted(sizes, key=sizes.__getitem__), totals, strict=True)
        shared = [name for name, total in by_size if total <= _MOST_SHARED_BYTES]
        self._index = SharedIndex([tables[name] for name in shared])
        features = [own for own in transform.spec.sparse if own.table in tables]
        self._features = sorted(features, key=lambda own: own.table not in shared)
        names = [own.table for own in self._features]
        self._numbers = np.array([shared.index(n) for n in names if n in shared], np.int64)
        self._buckets = np.array([transform.tables[name].buckets for name in names], np.int64)

    def find(self, columns: Mapping[str, list[bytes]]) -> dict[str, Array]:
        """The ids of each column that has a vocabulary."""
        cells, ids, start, count = [columns[own.name] for own in self._features], [], 0, 0
        for stop, own in enumerate(cells, 1):
            if (count := count + len(own)) >= _TEXTS_AT_ONCE or stop == len(cells):
                ids += self._find(cells[start:stop], slice(start, stop))
                start, count = stop, 0
        return {feature.name: own for feature, own in zip(self._features, ids, strict=True)}

    def _find(self, cells: list[list[bytes]], features: slice) -> list[Array]:
        counts, shared = list(map(len, cells)), len(self._numbers[features])
        ends, texts = list(accumulate(counts, initial=0)), Texts.of_columns(cells)
        hashes, found = texts.hashes(), np.empty(len(texts), np.int64)
        numbers, end = self._numbers[features].repeat(counts[:shared]), ends[shared]
        found[:end] = self._index.find(texts.part(0, end), hashes[:end], numbers)
        for at, feature in enumerate(self._features[features][shared:], shared):
            vocabulary, (start, end) = self._vocabularies[feature.table], ends[at : at + 2]
            if end - start <= FEW_TEXTS:
                found[start:end] = vocabulary.find_few(cells[at], hashes[start:end].tolist())
            else:
                found[start:end] = vocabulary.find(texts.part(start, end), hashes[start:end])
        ids = ids_of(texts.lengths == 0, hashes, found, self._buckets[features].repeat(counts))
        return [ids[start:end] for start, end in pairwise(ends)]
