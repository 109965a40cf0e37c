"""One index in memory over several vocabularies, which finds the texts of all columns at once."""

from collections.abc import Sequence

import numpy as np

from .texts import GOLDEN, WORD, Array, Texts
from .vocabulary import Vocabulary, empty_slots, place_hashes

BYTES_PER_VALUE = 56  # beside its text


class SharedIndex:
    def __init__(self, vocabularies: Sequence[Vocabulary]) -> None:
        self._vocabularies, parts = vocabularies, [own.values for own in vocabularies]
        counts = [*map(len, parts), 1]  # a last, empty value is what the position -1 reads
        lengths = np.concatenate([*(own.lengths for own in parts), [0]])
        data = [*(own.data[: own.offsets[-1]] for own in parts), np.zeros(WORD, np.uint8)]
        self._values = Texts(np.cumsum(np.append(0, lengths)), np.concatenate(data))
        self._firsts, tables = np.cumsum([0, *counts]), np.arange(len(counts)).repeat(counts)
        self._keys, self._tags = _keys(self._values.hashes(), tables), _tags(lengths, tables)
        self._slots = empty_slots(2 * len(tables))  # sparse, since each further probe is a round
        frequent_first = np.argsort(np.arange(len(tables) - 1) - self._firsts[tables[:-1]])
        place_hashes(self._slots, self._keys[frequent_first].view(np.uint64), frequent_first)

    def find(self, texts: Texts, hashes: Array, tables: Array) -> Array:
        """Each text's position in the vocabulary of that number, or -1."""
        found, lengths = self._by_key(_keys(hashes, tables)), texts.lengths
        is_found = found >= 0
        # Among texts of one length and at most one word, the hash is a bijection.
        is_same = self._tags.take(found) == _tags(lengths, tables)
        if len(rows := np.flatnonzero(is_found & (lengths > WORD))):
            is_same[rows] &= texts.equal(rows, self._values, found[rows])
        positions = np.where(is_found, found - self._firsts.take(tables), -1)
        for row in np.flatnonzero(is_found > is_same).tolist():  # another text has its hash
            vocabulary = self._vocabularies[tables[row]]
            (positions[row],) = vocabulary.find_few([texts[row]], [int(hashes[row])])
        return positions

    def _by_key(self, keys: Array) -> Array:
        mask, step = len(self._slots) - 1, 0
        found: Array = self._slots.take(keys & mask).astype(np.int64)
        rows = np.flatnonzero((found >= 0) & (self._keys.take(found) != keys))
        while len(rows):
            own, step = keys[rows], step + 1
            found[rows] = candidates = self._slots.take((own + step) & mask)
            rows = rows[(candidates >= 0) & (self._keys.take(candidates) != own)]
        return found


def _keys(hashes: Array, tables: Array) -> Array:
    keys: Array = hashes + tables.view(np.uint64) * GOLDEN
    return keys.view(np.int64)


def _tags(lengths: Array, tables: Array) -> Array:
    tags: Array = tables << 32 | lengths
    return tags
