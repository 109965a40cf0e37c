"""A text file's separator, header and decimal mark, from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from ctrflow.config.files import FileOptions
from ctrflow.errors import UserError, quoted
from ctrflow.progress import warn
from ctrflow.readers.layout import MAX_COLUMNS, FileLayout, ReadSpec, folded, match_columns
from ctrflow.readers.sources import Source
from ctrflow.readers.streams import decode_cell
from ctrflow.readers.text.records import Dialect

SEPARATORS = ("\t", ",", ";", "::", "|", "\x01", " ")
_LINES_SEARCHED_FOR_HEADER = 50
_LINES_SEARCHED_FOR_NUMBERS = 1000
# Thousands, and then a decimal mark of another kind.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \u00a0\u202f])\d{3}(?:\1\d{3})*(?!\1)([.,])\d+")


@dataclass(frozen=True)
class TextLine:
    cells: list[str]
    number: int
    next_number: int


def detect_text(head: bytes, source: Source, spec: ReadSpec, layout: FileLayout) -> FileLayout:
    """Complete a layout. `head` is whole lines of UTF-8, from `layout.start` on."""
    options = spec.options
    hint = re.match(rb'"?sep=(.)"?\r?\n', head)  # Excel's first line
    skipped = options.skip_lines if options.skip_lines is not None else int(bool(hint))
    declared = options.separator or (hint and decode_cell(hint[1]))
    readings = {
        separator: read_lines(head, separator, options, skipped, _LINES_SEARCHED_FOR_HEADER)
        for separator in ([declared] if declared else SEPARATORS)
    }
    separator, header_line = _find_header(readings, spec)
    if not readings[separator]:
        return FileLayout("empty")
    if options.columns and header_line is None:
        separator, header, first_row = _fit_columns(readings, source, spec)
        advice = f" They are named in {spec.section}.columns."
    else:
        advice = "" if header_line else _no_header_advice(spec)
        separator = separator if header_line else likeliest_separator(readings)
        header_line = header_line or first_full_line(readings[separator])
        header, first_row = header_line.cells, header_line.next_number
    if len(header) > MAX_COLUMNS:
        raise UserError(
            f"{source} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. "
            f"Check {spec.section}.separator, or drop the unused columns."
        )
    positions, constants = match_columns(header, spec, source, advice)
    if header_line:
        _refuse_rows_above(header_line, readings[separator], source, spec)
        _warn_of_another_order(header, source, spec)
    searched = _LINES_SEARCHED_FOR_NUMBERS if b"." in head or b"," in head else 0
    rows = read_lines(head, separator, options, first_row, searched)
    numeric = [positions[name] for name in spec.numbers if name in positions]
    numbers = [(row, row.cells[at]) for row in rows for at in numeric if at < len(row.cells)]
    beside_thousands = next(
        (own[2] for _, text in numbers if (own := _GROUPED.fullmatch(text))), None
    )
    return replace(
        layout,
        header=header,
        positions=positions,
        constants=constants,
        separator=separator,
        decimal=options.decimal
        or beside_thousands
        or _detect_decimal(numbers, separator, source, spec),
        has_thousands=bool(beside_thousands),
        start=layout.start + _offset_of_line(head, first_row),
    )


def read_lines(
    head: bytes, separator: str, options: FileOptions, skip: int, most: int
) -> list[TextLine]:
    """The first records that are not blank."""
    dialect = Dialect.of(separator, options)
    lines: list[TextLine] = []
    for record in dialect.records(dialect.standardized(head[_offset_of_line(head, skip) :])):
        if len(lines) == most:
            break
        raw = record.cells or record.text.split(dialect.separator)
        cells = [decode_cell(cell).strip() for cell in raw[: MAX_COLUMNS * 10]]
        if any(cells):
            number = skip + record.line
            lines.append(TextLine(cells, number, number + max(record.text.count(b"\n"), 1)))
    return lines


def likeliest_separator(readings: dict[str, list[TextLine]]) -> str:
    """The one that most often gives the same number of cells, and more than one.

    `csv.Sniffer` misses `::`, and CleverCSV is misled by lists in cells, which logs are full of.
    """

    def steadiness(separator: str) -> tuple[int, bool, int]:
        widths = Counter(len(line.cells) for line in readings[separator] if len(line.cells) > 1)
        width, lines = widths.most_common(1)[0] if widths else (0, 0)
        return lines, separator == "\t", 0 if separator == " " else width

    return max(readings, key=steadiness)


def first_full_line(lines: list[TextLine]) -> TextLine:
    width = Counter(len(line.cells) for line in lines).most_common(1)[0][0]
    return next(line for line in lines if len(line.cells) == width)


def _offset_of_line(data: bytes, number: int) -> int:
    at = 0
    for _ in range(number):
        at = data.find(b"\n", at) + 1 or len(data)
    return at


def _find_header(
    readings: dict[str, list[TextLine]], spec: ReadSpec
) -> tuple[str, TextLine | None]:
    """The earliest line that names the most of the spec's columns."""
    names = {folded(name) for name in spec.names}
    searched = 1 if spec.options.skip_lines is not None else None
    best: tuple[str, TextLine | None] = (next(iter(readings)), None)
    most = len(names) - 1 if spec.options.columns else 0
    for separator, lines in readings.items():
        for line in lines[:searched]:
            if (found := len(names & {folded(cell) for cell in line.cells})) > most:
                best, most = (separator, line), found
    if best[1] is None and spec.options.columns:  # a header in which a column name is misspelt
        listed = [folded(name) for name in spec.options.columns]
        for separator, lines in readings.items():
            if lines and [folded(cell) for cell in lines[0].cells] == listed:
                return separator, lines[0]
    return best


def _no_header_advice(spec: ReadSpec) -> str:
    return (
        f" If the file has no header, name its columns in {spec.section}.columns. If they were "
        f"not told apart, set {spec.section}.separator."
    )


def _refuse_rows_above(
    header: TextLine, lines: list[TextLine], source: Source, spec: ReadSpec
) -> None:
    """Title lines are skipped, but never ones that could be data."""
    for line in lines:
        is_full = len(line.cells) == len(header.cells) > 2 and all(line.cells)
        if line.number < header.number and is_full:
            raise UserError(
                f"{source}, line {line.number + 1} looks like a row, but the header is on line "
                f"{header.number + 1}. To ignore what is above it, set "
                f"{spec.section}.skip_lines: {header.number}."
            )


def _warn_of_another_order(header: list[str], source: Source, spec: ReadSpec) -> None:
    named, declared = (list(map(folded, n)) for n in (header, spec.options.columns or []))
    if [name for name in named if name in declared] != [n for n in declared if n in named]:
        warn(f"{source} has a header, which wins over the order of {spec.section}.columns.")


def _fit_columns(
    readings: dict[str, list[TextLine]], source: Source, spec: ReadSpec
) -> tuple[str, list[str], int]:
    """For a file without a header: its separator, its columns, and its first row's line."""
    columns = spec.options.columns or []
    headers = [columns, [name for name in columns if name not in spec.unneeded]]

    def fitting(choice: tuple[list[str], str]) -> tuple[int, int]:
        width, lines = len(choice[0]), readings[choice[1]]
        exact = sum(len(line.cells) == width for line in lines)
        return exact, sum(len(line.cells) > width and not any(line.cells[width:]) for line in lines)

    header, separator = max(((h, s) for h in headers for s in readings), key=fitting)
    if not any(fitting((header, separator))):
        separator = likeliest_separator(readings)
        line = first_full_line(readings[separator])
        raise UserError(
            f"{source}, line {line.number + 1} has {len(line.cells)} cells when split at "
            f"{quoted(separator)}, but {spec.section}.columns names {len(columns)}. List every "
            f"column there, or set {spec.section}.separator."
        )
    first, *others = readings[separator]
    is_title = len(header) > 2 and sum(map(bool, first.cells)) == 1 and len(first.cells) == 1
    if is_title and others and spec.options.skip_lines is None:
        warn(f"{source}, line {first.number + 1} is taken as a title: {quoted(first.cells[0])}")
        return separator, header, first.next_number
    return separator, header, spec.options.skip_lines or first.number


def _detect_decimal(
    numbers: list[tuple[TextLine, str]], separator: str, source: Source, spec: ReadSpec
) -> str:
    """A later number with the other mark is a bad row, so a wrong guess is never silent."""
    marked = [own for own in numbers if re.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?", own[1])]
    for _, text in marked:
        if not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
            return "," if "," in text else "."
    for row, text in marked:
        if "," in text or separator == ";":
            raise UserError(
                f"{source}, line {row.number + 1}: in {quoted(text)}, the mark could be a decimal "
                f'one or group thousands. Set {spec.section}.decimal to "." or ",".'
            )
    return "."
