"""`Texts.hashes` and `Vocabulary.find`, in one pass each."""

from typing import Any

import numpy as np
from numba import njit

from ctrflow.jit import kernel
from ctrflow.readers.kernels.cells import word_at
from ctrflow.transform import texts as plain
from ctrflow.transform.texts import GOLDEN, WORD, Array, Texts
from ctrflow.transform.vocabulary import Vocabulary

_mix: Any = njit(inline="always")(plain.mix)


def hashes(texts: Texts) -> Array:
    return _hashes(texts.offsets, texts.words)


def find(vocabulary: Vocabulary, texts: Texts, hashed: Array) -> Array:
    known = vocabulary.values
    return _find(vocabulary.slots, known.offsets, known.words, texts.offsets, texts.words, hashed)


@kernel()
def _hashes(offsets: Array, words: Array) -> Array:
    result = np.empty(len(offsets) - 1, np.uint64)
    for at in range(len(result)):
        start, length = offsets[at], offsets[at + 1] - offsets[at]
        mixed = np.uint64(length + 1) * GOLDEN
        for done in range(0, max(length, 1), WORD):
            mixed = _mix(mixed ^ word_at(words, start + done, length - done))
        result[at] = mixed
    return result


@kernel()
def _find(
    slots: Array, known: Array, known_words: Array, offsets: Array, words: Array, hashed: Array
) -> Array:
    found, mask = np.empty(len(hashed), np.int64), np.uint64(len(slots) - 1)
    for at in range(len(found)):
        start, length, slot = offsets[at], offsets[at + 1] - offsets[at], hashed[at] & mask
        while slots[slot] >= 0:
            other = known[slots[slot]]
            is_same = known[slots[slot] + 1] - other == length
            for done in range(0, length if is_same else 0, WORD):
                own = word_at(words, start + done, length - done)
                is_same &= own == word_at(known_words, other + done, length - done)
            if is_same:
                break
            slot = slot + np.uint64(1) & mask
        found[at] = slots[slot]
    return found
