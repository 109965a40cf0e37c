"""JSON Lines. Arrow reads blocks whose values have the types seen first; Python reads the rest."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from ctrflow.errors import UserError
from ctrflow.readers.blocks import Block, bad_row, convert_cells, good_block, make_block
from ctrflow.readers.layout import FileLayout, ReadSpec, folded, match_columns
from ctrflow.readers.sources import Source
from ctrflow.readers.streams import decode_cell
from ctrflow.readers.structs import MAX_DEPTH, field_at, paths_in, value_at
from ctrflow.readers.typed_values import as_written, exact_number, python_bytes

_SCALAR_TYPES = {str: "string", int: "int64", float: "double", bool: "bool"}
_STRING_OR_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{]+)|([\]}]+)')
_KEPT_DEPTH, _SAFE_DEPTH = MAX_DEPTH + 2, 500
# Only a decimal is written as 1.50. As a category it keeps its zero, as in CSV and Parquet.
_TWO_PLACES = re.compile(rb"\.[1-9]0(?=\s*[,\]}])")


def detect_json_lines(
    head: bytes, source: Source, spec: ReadSpec, layout: FileLayout
) -> FileLayout:
    rows = [row for line in head.split(b"\n") if (row := parse_row(line)) is not None]
    if not rows:
        raise UserError(f"{source} is not JSON Lines. Write one JSON object on each line.")
    paths = paths_in(rows)
    header = list(paths)
    # A writer may leave out the keys that are null, so a later row may have any column.
    lenient = spec.options.model_copy(update={"optional_columns": spec.names})
    positions, constants = match_columns(header, replace(spec, options=lenient), source)
    from_path = set(map(folded, source.partition_values))
    unseen = [name for name in constants if folded(name) not in from_path]
    if len(unseen) == len(spec.names) > 1:
        match_columns(header, spec, source)
    positions |= {name: len(header) + at for at, name in enumerate(unseen)}
    header += unseen
    paths |= {name: tuple(name.split(".")) for name in unseen}
    own = {name: paths[header[at]] for name, at in positions.items()}
    return replace(
        layout,
        format="jsonl",
        header=header,
        positions=positions,
        constants={name: value for name, value in constants.items() if name not in unseen},
        types={name: _type_of([value_at(row, path) for row in rows]) for name, path in own.items()},
        nested={name: list(path) for name, path in own.items() if path[1:]},
        unseen=unseen,
    )


class JsonLinesParser:
    def __init__(self, layout: FileLayout, spec: ReadSpec) -> None:
        self.layout, self.spec, self._lists = layout, spec, spec.lists
        self.keys = {name: layout.header[at] for name, at in layout.positions.items()}
        self.paths = {name: tuple(path) for name, path in layout.nested.items()}
        self.types = dict(layout.types)

    def _options(self) -> arrow_json.ParseOptions:
        """A field may also come as one key with dots in it."""
        tree: dict[str, Any] = {}
        for name, key in self.keys.items():
            for *above, last in {(key,), self.paths.get(name, (key,))}:
                level = tree
                for step in above:
                    level = level.setdefault(step, {})
                    if not isinstance(level, dict):
                        raise pa.ArrowInvalid(f"{step} is asked for both whole and in part")
                if isinstance(level.setdefault(last, _arrow_type(self.types[name])), dict):
                    raise pa.ArrowInvalid(f"{last} is asked for both whole and in part")
        schema = pa.schema(list(_struct(tree)))
        return arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")

    def parse(self, data: bytes, *, is_last: bool) -> tuple[Block, bytes]:
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not all(key.isascii() for key in self.keys.values()):
                data.decode()  # Arrow would not find a key that is spelt in other bytes
            reading = arrow_json.ReadOptions(use_threads=False)
            table = arrow_json.read_json(pa.BufferReader(data), reading, self._options())
            table.validate(full=True)  # Arrow's JSON reader lets text through that is not UTF-8
            raw = {name: table[key] for name, key in self.keys.items()}
            for name, path in self.paths.items():
                inner = field_at(table, path)
                if raw[name].null_count < len(table):
                    inner = pc.coalesce(raw[name], inner)
                raw[name] = inner
            categories = (raw[name] for name in self.spec.canonical.intersection(raw))
            if any(map(_has_fractions, categories)) and _TWO_PLACES.search(data):
                return self._parse_by_line(data), b""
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

    def _values(self, line: bytes, number_of: Callable[[str], object]) -> dict[str, Any]:
        if (row := parse_row(line, number_of)) is None:
            raise ValueError("the line is not a JSON object")
        values = {name: row.get(key) for name, key in self.keys.items()}
        for name in (name for name in self.paths if values[name] is None):
            values[name] = value_at(row, self.paths[name])
        return values

    def _texts(self, line: bytes) -> list[bytes]:
        values = self._values(line, exact_number)
        for name in (name for name in self.layout.unseen if values[name] is not None):
            self.types[name] = _type_of([values[name]])  # so that Arrow reads the next block
        if self.spec.canonical and _TWO_PLACES.search(line):
            written = self._values(line, _with_two_places)
            values |= {name: written[name] for name in self.spec.canonical.intersection(values)}
        return [python_bytes(name, own, self._lists.get(name)) for name, own in values.items()]


def _has_fractions(column: pa.ChunkedArray) -> bool:
    values = pc.list_flatten(column) if pa.types.is_list(column.type) else column
    is_float = pa.types.is_floating(values.type)
    return is_float and bool(pc.any(pc.not_equal(values, pc.floor(values))).as_py())


def _with_two_places(literal: str) -> object:
    return literal if re.fullmatch(r"-?[0-9]+\.[1-9]0", literal) else exact_number(literal)


def parse_row(
    line: bytes, number_of: Callable[[str], object] = exact_number
) -> dict[str, Any] | None:
    """Its values keep bytes that are not UTF-8, so that each is decoded by itself, as in CSV."""
    text = line.decode(errors="surrogateescape")
    try:
        # Deep nesting may be in a column that nothing reads. Catching RecursionError would not do,
        # since the finalisers of other objects fail if they happen to run near the limit.
        may_be_deep = text.count("[") + text.count("{") > _SAFE_DEPTH
        row = json.loads(_shallow(text) if may_be_deep else text, parse_float=number_of)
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


def _struct(tree: dict[str, Any]) -> pa.StructType:
    return pa.struct({k: _struct(own) if isinstance(own, dict) else own for k, own in tree.items()})


def _arrow_type(name: str) -> pa.DataType:
    scalar = pa.type_for_alias(name.removeprefix("list:"))
    return pa.list_(scalar) if name.startswith("list:") else scalar
