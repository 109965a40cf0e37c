"""What each format's reader yields: a block of clean rows, and the bad ones beside it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pyarrow as pa

from ctrflow.errors import UserError
from ctrflow.readers.cells import Cells, convert
from ctrflow.readers.layout import FileLayout, InputFile, ReadSpec
from ctrflow.readers.typed_values import Raw, plain


@dataclass(frozen=True, order=True)
class BadRow:
    line: int  # from 0, within its block; in Parquet, the row within its file
    problem: str
    text: str


@dataclass(frozen=True)
class Block:
    rows: pa.RecordBatch
    bad_rows: list[BadRow]
    non_clicks: set[tuple[str, str]]
    warnings: set[str]
    currencies: set[tuple[str, str]] = field(default_factory=set)
    offset: int = 0  # where a block of text begins, in bytes of UTF-8
    share_read: float = 0.0  # of its file, with this block. 0 where the file's length is unknown


def convert_cells(
    raw: dict[str, Raw], rows: int, spec: ReadSpec, layout: FileLayout, *, as_encoded: bool = False
) -> Cells:
    if layout.format == "parquet":
        raw = {name: plain(own, is_canonical=name in spec.canonical) for name, own in raw.items()}
    if layout.has_thousands:  # as if the mark were set
        spec = replace(spec, options=spec.options.model_copy(update={"decimal": layout.decimal}))
    constants = {name: pa.repeat(value, rows) for name, value in layout.constants.items()}
    return convert(raw | constants, spec, layout.decimal, as_encoded=as_encoded)


def good_block(cells: Cells) -> Block:
    return Block(cells.good_rows(), [], cells.non_clicks, cells.warnings, cells.currencies)


def make_block(
    cells: Cells, place: Callable[[int], tuple[int, bytes]], malformed: Sequence[BadRow] = ()
) -> Block:
    """`place` gives the line and the text of a row that could not be converted."""
    bad_rows = list(malformed)
    for row, problem in cells.problems.items():
        line, text = place(row)
        bad_rows.append(bad_row(line, problem, text))
    return replace(good_block(cells), bad_rows=sorted(bad_rows))


def refuse_mixed_currencies(found: Mapping[tuple[str, str], InputFile]) -> None:
    """Across blocks. Within one, the other currency's rows are bad."""
    for (name, sign), (other_name, other) in pairwise(sorted(found)):
        if name == other_name:
            raise UserError(
                f"column {name} holds amounts in {sign} ({found[name, sign].source}) and in "
                f"{other} ({found[name, other].source}). Convert it to one currency."
            )


def bad_row(line: int, problem: str, text: bytes) -> BadRow:
    return BadRow(line, problem, text.decode(errors="backslashreplace").rstrip("\r\n"))
