"""A request's cells, checked and cleaned as the readers of files do it."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .canonical import canonical_cells, canonical_text, is_plain
from .kinds.sequence import SHORTENED, SHORTENED_PATTERN
from .kinds.vector import partly_finite
from .spec import LONGEST_TEXT_BYTES, TransformError, TransformSpec
from .texts import Array
from .values import PADDING, canonical_bytes, numbers_among

Request = Mapping[str, Array | list[bytes]]  # float32 or UTF-8. A missing value is NaN or b""

_PADDING = PADDING.encode()


class CellReader:
    def __init__(self, spec: TransformSpec) -> None:
        self._spec, self._kinds = spec, spec.inputs | spec.joined
        self._markers = {marker.encode() for marker in spec.missing}
        self._canonical = set(spec.canonical)
        self._canonical_markers = {canonical_text(marker).encode() for marker in spec.missing}
        self._numeric_markers = [np.float32(number) for number in numbers_among(spec.missing)]

    def read(self, request: Request) -> dict[str, Any]:
        """The columns that the model takes, and that the request has. Texts become lists."""
        columns: dict[str, Any] = {}
        for name, kind in self._kinds.items():
            if (values := request.get(name)) is None:
                continue
            if kind == "vector":
                columns[name] = self._vectors(name, np.asarray(values))
            elif kind == "number":
                columns[name] = self._numbers(np.asarray(values).ravel())
            else:
                cells = values if isinstance(values, list) else values.ravel().tolist()
                texts = self._texts(name, cells)
                columns[name] = _integers(name, texts) if kind == "integer" else texts
        return columns

    def _numbers(self, values: Array) -> Array:
        for marker in self._numeric_markers:
            values = np.where(values == marker, np.float32("nan"), values)
        return values

    def _texts(self, name: str, texts: list[bytes]) -> list[bytes]:
        # Few columns have padding or long cells, and joined they are searched several times faster.
        joined = b"".join(texts)
        if any(map(joined.__contains__, _PADDING)):
            texts = list(map(bytes.strip, texts))
        if len(joined) > LONGEST_TEXT_BYTES and max(map(len, texts)) > LONGEST_TEXT_BYTES:
            _refuse_long_texts(name, texts, self._spec.separators.get(name))
        separator, is_sequence = self._spec.separators.get(name), name in self._spec.sequences
        is_canonical = name in self._canonical
        if (is_sequence or (separator and is_canonical)) and b"..." in joined:
            for text in filter(re.compile(SHORTENED_PATTERN.encode()).match, texts):
                raise bad_cell(name, texts, text, SHORTENED)
        if is_canonical and not is_plain(joined):
            texts = _without(self._markers, texts)
            texts = canonical_cells(texts, separator, is_sequence=is_sequence)
        return _without(self._canonical_markers if is_canonical else self._markers, texts)

    def _vectors(self, name: str, values: Array) -> Array:
        if values.shape[1:] != (length := self._spec.vector_lengths[name],):
            size = np.prod(values.shape[1:], dtype=int)
            raise TransformError(f"column {name} takes {length} numbers a row, and not {size}.")
        for row in np.flatnonzero(partly_finite(values))[:1]:
            raise TransformError(
                f"row {row + 1}: column {name} holds a NaN or an infinity among its numbers. For a "
                "missing vector, send NaN throughout."
            )
        return values


def _without(markers: set[bytes], texts: list[bytes]) -> list[bytes]:
    if markers and not markers.isdisjoint(texts):
        return [b"" if text in markers else text for text in texts]
    return texts


def _refuse_long_texts(column: str, cells: list[bytes], separator: str | None) -> None:
    for row, cell in enumerate(cells):
        size = max(
            map(len, map(bytes.strip, cell.split(separator.encode()) if separator else [cell]))
        )
        if size > LONGEST_TEXT_BYTES:
            raise TransformError(
                f"row {row + 1}: column {column} holds {'an item' if separator else 'a value'} of "
                f"{size:,} bytes, and the limit is {LONGEST_TEXT_BYTES:,}. Shorten or hash it."
            )


def _integers(column: str, texts: list[bytes]) -> list[bytes]:
    numbers = []
    for text in texts:
        number = text and (canonical_bytes(text) or canonical_bytes(*canonical_cells([text])))
        if number is None:
            raise bad_cell(column, texts, text, "is not an integer")
        numbers.append(number)
    return numbers


def bad_cell(column: str, texts: list[bytes], text: bytes, why: str) -> TransformError:
    shown = json.dumps(text[:60].decode(errors="replace"), ensure_ascii=False)
    return TransformError(
        f"row {texts.index(text) + 1}: column {column} holds {shown}, which {why}."
    )
