"""Canonical texts in bulk. `transform.canonical` defines them; this is its fast path."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import map_in_python
from ctrflow.transform.canonical import (
    OTHERS_PATTERN,
    UUID_PATTERN,
    WHOLE_PATTERN,
    canonical_list,
    canonical_text,
    is_plain,
)
from ctrflow.transform.kinds.sequence import BRACKETED_PATTERN
from ctrflow.transform.values import PADDING

_ANY_PATTERN = f"{WHOLE_PATTERN}|{UUID_PATTERN}|{OTHERS_PATTERN}"


def canonical_values(
    values: pa.Array, separator: str | None = None, *, is_sequence: bool = False
) -> pa.Array:
    """Of trimmed strings without nulls. With a `separator`, each is a list."""
    data = values.buffers()[2]
    if data is None or is_plain(data.to_pybytes()):
        return values
    if separator:
        return _lists(values, separator, is_sequence=is_sequence)
    if not pc.match_substring_regex(values, _ANY_PATTERN).true_count:
        return values
    is_whole = pc.match_substring_regex(values, WHOLE_PATTERN)
    if is_whole.true_count:  # Arrow is several times slower at replacing with a pattern
        digits = pc.ascii_rtrim(pc.ascii_rtrim(values, "0"), ".")
        values = pc.if_else(is_whole, pc.if_else(pc.equal(digits, "-0"), "0", digits), values)
    is_uuid = pc.match_substring_regex(values, UUID_PATTERN)
    values = pc.if_else(is_uuid, pc.ascii_lower(values), values)
    return _replaced(values, OTHERS_PATTERN, canonical_text)


def _lists(cells: pa.Array, separator: str, *, is_sequence: bool) -> pa.Array:
    printed = partial(canonical_list, separator=separator, is_sequence=is_sequence)
    cells = _replaced(cells, BRACKETED_PATTERN, printed)
    lists = pc.split_pattern(cells, separator)
    written = pc.ascii_trim(lists.flatten(), PADDING)
    if (items := canonical_values(written)) is written:
        return cells
    items = pc.if_else(pc.match_substring(items, separator), written, items)
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, items), separator)


def _replaced(values: pa.Array, pattern: str, function: Callable[[str], str]) -> pa.Array:
    chosen = pc.match_substring_regex(values, pattern)
    if not chosen.true_count:
        return values
    changed = map_in_python(values.filter(chosen), function, values.type)
    return pc.replace_with_mask(values, chosen, changed)
