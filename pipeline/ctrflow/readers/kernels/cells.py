"""Splitting plain text into cells, and numbering the distinct ones.

This gives what Arrow's CSV reader and `dictionary_encode` give, in a third of the time. A cell
travels as a 64-bit key. One of up to eight bytes is its own key, so most are compared in one
instruction. Any other key has a zero low byte, then the cell's length, then its place in the text.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit

from ctrflow.jit import kernel
from ctrflow.readers.kernels.intrinsics import LANES, count_bits, lowest_bit, places_of
from ctrflow.transform.texts import FIRST_BYTES, GOLDEN, WORD, Array, words_of

_NEWLINE, _RETURN = 10, 13
_LENGTH_BITS = 24
_MOST_BYTES = 1 << 31
_STEP_BYTES = 1 << 16  # whose cells' ends stay in the CPU's cache
_U8, _U29, _U32, _BYTE = map(np.uint64, (8, 29, 32, 255))
_LENGTH_MASK = np.uint64((1 << _LENGTH_BITS) - 1)


def split_lines(
    lines: bytes, separator: bytes, width: int, columns: list[int]
) -> list[pa.DictionaryArray] | None:
    """The chosen columns of whole lines without quotes. None unless each has `width` cells."""
    if not WORD <= len(lines) < _MOST_BYTES:
        return None
    data = np.frombuffer(lines, np.uint8)
    words, rows = words_of(data), _count_lines(data)
    if rows * width > len(data):
        return None
    keys = np.empty((len(columns), rows), np.uint64)
    if not _cell_keys(data, words, separator[0], width, np.array(columns, np.int64), keys):
        return None
    return [_encoded(own, data, pa.binary()) for own in keys]


def dictionary_encode(strings: pa.LargeStringArray) -> pa.DictionaryArray:
    """Of strings without nulls. The values are numbered as they come."""
    _, offset_buffer, data_buffer = strings.buffers()
    if data_buffer is not None and WORD <= len(data_buffer) < _MOST_BYTES:
        offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset :][: len(strings) + 1]
        data = np.frombuffer(data_buffer, np.uint8)
        data.flags.writeable = False  # as text is, so that one compiled kernel serves both
        if not np.diff(offsets).max(initial=0) >> _LENGTH_BITS:
            return _encoded(_string_keys(data, words_of(data), offsets), data, pa.large_string())
    return strings.dictionary_encode()


def _encoded(keys: Array, data: Array, kind: pa.DataType) -> pa.DictionaryArray:
    indices, distinct = _number(keys, words_of(data))
    offsets, text = _spell(distinct, data)
    offsets = offsets.astype(np.int32) if kind == pa.binary() else offsets
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    values = pa.Array.from_buffers(kind, len(distinct), buffers)
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


@njit(inline="always")
def word_at(words: Array, start: int, length: int) -> np.uint64:
    """Up to eight bytes. Near the text's end, an earlier word holds them."""
    at = min(start, len(words) - 1)
    shifted = words[np.uint64(at)] >> np.uint64(8 * (start - at) & 63)
    return np.uint64(shifted & FIRST_BYTES[np.uint64(min(length, WORD))])


@njit(inline="always")
def _key(data: Array, words: Array, start: int, length: int) -> np.uint64:
    word: np.uint64 = word_at(words, start, length)
    # A NUL at either end would make the word ambiguous.
    has_nul = ((word & _BYTE) == 0) | (data[np.uint64(max(start + length - 1, 0))] == 0)
    if (length > WORD) | ((length > 0) & has_nul):
        return np.uint64(start) << _U32 | np.uint64(length) << _U8
    return word


@njit(inline="always")
def _span(key: np.uint64) -> tuple[Any, Any]:
    """Where a cell lies that is not its own key. For the others, the length is 0."""
    return np.int64(key >> _U32), 0 if key & _BYTE else np.int64(key >> _U8 & _LENGTH_MASK)


@njit(inline="always")
def _places(data: Array, at: int, byte: int) -> np.uint64:
    """As `places_of`, up to the text's end."""
    if at + LANES <= len(data):
        return np.uint64(places_of(data, at, byte))
    places = np.uint64(0)
    for lane in range(len(data) - at):
        places |= np.uint64(data[at + lane] == byte) << np.uint64(lane)
    return places


@kernel()
def _count_lines(data: Array) -> int:
    lines = 0
    for at in range(0, len(data), LANES):
        lines += int(count_bits(_places(data, at, _NEWLINE)))
    return lines


@kernel()
def _cell_keys(
    data: Array, words: Array, separator: int, width: int, columns: Array, keys: Array
) -> bool:
    """Fill `keys`, [columns, rows]. Whether the lines are regular."""
    ends = np.full(_STEP_BYTES + LANES + width + 1, -1, np.int32)  # first that of the line before
    count, row, returns, nuls = np.uint64(1), np.int64(0), 0, np.uint64(0)
    for first in range(0, len(data), _STEP_BYTES):
        for at in range(first, min(first + _STEP_BYTES, len(data)), LANES):
            returns += int(count_bits(_places(data, at, _RETURN)))
            nuls |= _places(data, at, 0)
            places = _places(data, at, separator) | _places(data, at, _NEWLINE)
            end, count = count, count + count_bits(places)
            while end < count:  # by eights, since a line's cells cannot be predicted one by one
                for lane in range(8):
                    ends[end + np.uint64(lane)] = at + lowest_bit(places)
                    places &= places - np.uint64(1)
                end += _U8
        is_plain = not nuls and first + _STEP_BYTES + WORD <= len(data)
        rows = (np.int64(count) - 1) // width
        for line in range(rows):
            last = ends[(line + 1) * width]
            if data[last] != _NEWLINE:
                return False
            returns -= data[last - 1] == _RETURN
        for at, column in enumerate(columns):
            own, starts, stops = keys[at, row : row + rows], ends[column:], ends[column + 1 :]
            if is_plain and column < width - 1:
                _plain_keys(words, starts, stops, width, own)
                continue
            for line in range(rows):
                start, stop = starts[np.uint64(line * width)] + 1, stops[np.uint64(line * width)]
                if column == width - 1:
                    stop -= data[stop - 1] == _RETURN
                own[line] = _key(data, words, start, stop - start)
        row, count = row + rows, count - np.uint64(rows * width)
        for at in range(np.int64(count)):
            ends[at] = ends[rows * width + at]
    return row == keys.shape[1] and not returns


@njit(inline="always")
def _plain_keys(words: Array, starts: Array, stops: Array, width: int, keys: Array) -> None:
    """`_key`, for text that has no NUL and goes on for at least a word."""
    for line in range(len(keys)):
        start = np.uint64(starts[np.uint64(line * width)] + 1)
        length = np.uint64(stops[np.uint64(line * width)]) - start
        word = words[start] & FIRST_BYTES[min(length, _U8)]
        keys[line] = start << _U32 | length << _U8 if length > _U8 else word


@kernel()
def _string_keys(data: Array, words: Array, offsets: Array) -> Array:
    keys = np.empty(len(offsets) - 1, np.uint64)
    for at in range(len(keys)):
        keys[at] = _key(data, words, offsets[at], offsets[at + 1] - offsets[at])
    return keys


@kernel()
def _number(keys: Array, words: Array) -> tuple[Array, Array]:
    """Each key's number, and the distinct keys, from an open-addressing table."""
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    slots, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)
    numbers, distinct, count = np.empty(len(keys), np.int32), np.empty(len(keys) + 1, np.uint64), 0
    spans = 0
    for at in range(len(keys)):
        spans += (keys[at] & _BYTE == 0) & (keys[at] != 0)
    for at in range(0 if spans else len(keys)):  # the same as below, where no text is compared
        key = keys[at]
        slot = (key ^ key >> _U29) * GOLDEN >> np.uint64(64 - bits)
        while slots[slot] != 0 and distinct[slots[slot]] != key:
            slot = slot + np.uint64(1) & mask
        if slots[slot] == 0:
            count += 1
            slots[slot], distinct[count] = count, key
        numbers[at] = slots[slot] - 1
    for at in range(len(keys) if spans else 0):
        key = keys[at]
        start, length = _span(key)
        mixed = np.uint64(length) if length else key
        for done in range(0, length, WORD):
            mixed = (mixed ^ mixed >> _U29) * GOLDEN ^ word_at(words, start + done, length - done)
        slot = (mixed ^ mixed >> _U29) * GOLDEN >> np.uint64(64 - bits)
        while True:
            found = slots[slot]
            if not found:
                count += 1
                slots[slot], distinct[count], numbers[at] = count, key, count - 1
                break
            if distinct[found] == key or (length and _is_same(words, key, distinct[found])):
                numbers[at] = found - 1
                break
            slot = slot + np.uint64(1) & mask
    return numbers, distinct[1 : count + 1]


@kernel()
def _is_same(words: Array, key: np.uint64, other_key: np.uint64) -> bool:
    (start, length), (other, other_length) = _span(key), _span(other_key)
    if length != other_length:
        return False
    for done in range(0, length, WORD):
        if word_at(words, start + done, length - done) != word_at(
            words, other + done, length - done
        ):
            return False
    return True


@kernel()
def _spell(keys: Array, data: Array) -> tuple[Array, Array]:
    """The keys' cells as Arrow holds strings: offsets, and their bytes end to end."""
    room = 0
    for key in keys:
        room += max(_span(key)[1], WORD)
    offsets, text, end = np.zeros(len(keys) + 1, np.int64), np.empty(room, np.uint8), 0
    for at, key in enumerate(keys):
        start, length = _span(key)
        for done in range(length):
            text[np.uint64(end + done)] = data[np.uint64(start + done)]
        end, left = end + length, np.uint64(0) if length else key
        while left:
            text[np.uint64(end)], end, left = left & _BYTE, end + 1, left >> _U8
        offsets[at + 1] = end
    return offsets, text[:end]
