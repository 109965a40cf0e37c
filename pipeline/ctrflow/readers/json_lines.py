"""JSON Lines. Arrow reads blocks whose values have the types seen first; Python reads the rest."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from ctrflow.errors import UserError
from ctrflow.readers.blocks import Block, bad_row, convert_cells, good_block, make_block
from ctrflow.readers.layout import FileLayout, ReadSpec, match_columns
from ctrflow.readers.sources import Source
from ctrflow.readers.streams import decode_cell
from ctrflow.readers.typed_values import as_written, python_bytes

_SCALAR_TYPES = {str: "string", int: "int64", float: "double", bool: "bool"}
_STRING_OR_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{]+)|([\]}]+)')
_KEPT_DEPTH, _SAFE_DEPTH = 8, 500


def detect_json_lines(
    head: bytes, source: Source, spec: ReadSpec, layout: FileLayout
) -> FileLayout:
    rows = [row for line in head.split(b"\n") if (row := parse_row(line)) is not None]
    if not rows:
        raise UserError(f"{source} is not JSON Lines. Write one JSON object on each line.")
    header = list(dict.fromkeys(key for row in rows for key in row))
    _, lacking = match_columns(header, spec, source)
    header += [name for name, value in lacking.items() if not value]  # a later row may have them
    positions, constants = match_columns(header, spec, source)
    types = {
        name: _type_of([row.get(header[at]) for row in rows]) for name, at in positions.items()
    }
    return replace(
        layout, format="jsonl", header=header, positions=positions, constants=constants, types=types
    )


class JsonLinesParser:
    def __init__(self, layout: FileLayout, spec: ReadSpec) -> None:
        self.layout, self.spec, self._lists = layout, spec, spec.lists
        self.keys = {name: layout.header[at] for name, at in layout.positions.items()}
        self.options = arrow_json.ParseOptions(
            explicit_schema=pa.schema(
                {key: _arrow_type(layout.types[name]) for name, key in self.keys.items()}
            ),
            unexpected_field_behavior="ignore",
        )

    def parse(self, data: bytes, *, is_last: bool) -> tuple[Block, bytes]:
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not all(key.isascii() for key in self.keys.values()):
                data.decode()  # Arrow would not find a key that is spelt in other bytes
            reading = arrow_json.ReadOptions(use_threads=False)
            table = arrow_json.read_json(pa.BufferReader(data), reading, self.options)
            table.validate(full=True)  # Arrow's JSON reader lets text through that is not UTF-8
            raw = {name: table[key] for name, key in self.keys.items()}
            cells = convert_cells(raw, len(table), self.spec, self.layout)
            if not cells.problems and len(table) == data.count(b"\n"):
                return good_block(cells), b""
        return self._parse_by_line(data), b""

    def _parse_by_line(self, data: bytes) -> Block:
        places, malformed = [], []
        columns: dict[str, list[bytes]] = {name: [] for name in self.keys}
        for number, line in enumerate(data.split(b"\n")):
            if not line.strip():
                continue
            try:
                texts = self._texts(line)
            except ValueError as error:
                malformed.append(bad_row(number, str(error), line))
                continue
            places.append((number, line))
            for column, text in zip(columns.values(), texts, strict=True):
                column.append(text)
        raw = {name: pa.array(texts, pa.binary()) for name, texts in columns.items()}
        cells = convert_cells(raw, len(places), self.spec, self.layout)
        return make_block(cells, places.__getitem__, malformed)

    def _texts(self, line: bytes) -> list[bytes]:
        if (row := parse_row(line)) is None:
            raise ValueError("the line is not a JSON object")
        return [
            python_bytes(name, row.get(key), self._lists.get(name))
            for name, key in self.keys.items()
        ]


def parse_row(line: bytes) -> dict[str, Any] | None:
    """Its values keep bytes that are not UTF-8, so that each is decoded by itself, as in CSV."""
    text = line.decode(errors="surrogateescape")
    try:
        # Deep nesting may be in a column that nothing reads. Catching RecursionError would not do,
        # since the finalisers of other objects fail if they happen to run near the limit.
        may_be_deep = text.count("[") + text.count("{") > _SAFE_DEPTH
        row = json.loads(_shallow(text) if may_be_deep else text)
    except ValueError:
        return None
    if not isinstance(row, dict):
        return None
    if all(map(str.isascii, row)):
        return row
    return {decode_cell(as_written(key)): value for key, value in row.items()}


def _shallow(text: str) -> str:
    """With null for all that lies deeper than any cell can."""
    parts, depth, start = [], 0, 0
    for match in _STRING_OR_BRACKETS.finditer(text):
        before, depth = depth, depth + len(match[1] or "") - len(match[2] or "")
        if before <= _KEPT_DEPTH < depth:
            parts += [text[start : match.start() + _KEPT_DEPTH - before], "null"]
            start = len(text)
        elif depth <= _KEPT_DEPTH < before:
            start = match.start() + before - _KEPT_DEPTH
    return "".join([*parts, text[start:]])


def _type_of(values: list[Any]) -> str:
    if lists := [value for value in values if isinstance(value, list)]:
        return "list:" + _type_of([i for items in lists for i in items if not isinstance(i, list)])
    seen = {type(value) for value in values}
    return next((_SCALAR_TYPES[kind] for kind in (str, float, int, bool) if kind in seen), "string")


def _arrow_type(name: str) -> pa.DataType:
    scalar = pa.type_for_alias(name.removeprefix("list:"))
    return pa.list_(scalar) if name.startswith("list:") else scalar
